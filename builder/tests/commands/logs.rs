//! `sweep`, and `build --log`.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use kernelpack_builder::log::Log;

use crate::sandbox::{PROFILE, Sandbox, each};

#[test]
fn a_sweep_takes_only_the_signatures_that_are_named() {
    let sandbox = Sandbox::with_pack();
    let swept = sandbox.json("sweep p.toml --signature NN --shard 1/2 --log p.log");
    assert_eq!(each(&swept["tables"], "signature"), ["gemm/s8/NN"]);
    sandbox.fails(
        "sweep p.toml --signature NN --signature conv --log p.log",
        2,
        "conv: there is no such table",
    );
}

#[test]
fn shards_in_any_order_give_the_bytes_of_a_direct_build() {
    let sandbox = Sandbox::with_pack();
    for (shard, signature) in ["gemm/f16/NT", "gemm/f32/NN", "gemm/s8/NN"].into_iter().enumerate() {
        let swept = sandbox.json(&format!("sweep p.toml --shard {shard}/3 --log {shard}.log"));
        assert_eq!(each(&swept["tables"], "signature"), [signature]);
    }
    sandbox.text("build p.toml --log 2.log --log 0.log 1.log -o shards.kpack");
    assert!(sandbox.read("shards.kpack") == sandbox.read("p.kpack"));
}

#[test]
fn a_log_that_is_cut_anywhere_resumes_to_the_same_pack() {
    let sandbox = Sandbox::with_pack();
    let new_timings = |log: &str| -> u64 {
        let swept = sandbox.json(&format!("sweep p.toml --log {log}"));
        each(&swept["tables"], "new_timings").iter().map(|count| count.as_u64().unwrap()).sum()
    };
    let (all, whole) = (new_timings("whole.log"), sandbox.read("whole.log"));
    assert_eq!(new_timings("whole.log"), 0);
    assert!(sandbox.read("whole.log") == whole);

    sandbox.write("header.log", &whole[..7]);
    assert_eq!(new_timings("header.log"), all);
    assert!(sandbox.read("header.log") == whole);

    sandbox.write("cut.log", &whole[..whole.len() / 2]);
    assert!((1..all).contains(&new_timings("cut.log")));
    sandbox.text("build p.toml --log cut.log -o resumed.kpack");
    assert!(sandbox.read("resumed.kpack") == sandbox.read("p.kpack"));
}

#[test]
fn a_torn_log_and_a_whole_one_can_be_joined() {
    let sandbox = Sandbox::with_pack();
    sandbox.text("sweep p.toml --log whole.log");
    sandbox.text("export whole.log -o whole.csv");
    let whole = sandbox.read("whole.log");
    let line_end = whole.len() / 2 + whole[whole.len() / 2..].iter().position(|&byte| byte == b'\n').unwrap();
    let half_a_character = [&whole[..=line_end], b"{\"rejected\":{\"params\":\"\xc2"].concat();
    let ended = [&whole[..line_end - 3], b"\n"].concat();
    for torn in [&whole[..7], &whole[..line_end], &half_a_character, &ended, &whole[..line_end - 3]] {
        sandbox.write("joined.log", [torn, &whole].concat());
        sandbox.text("export joined.log -o joined.csv");
        assert!(sandbox.read("joined.csv") == sandbox.read("whole.csv"));
    }
    let swept = sandbox.json("sweep p.toml --log joined.log");
    assert_eq!(each(&swept["tables"], "new_timings"), [0; 3]);
    sandbox.text("build p.toml --log joined.log -o joined.kpack");
    assert!(sandbox.read("joined.kpack") == sandbox.read("p.kpack"));

    // What the torn log holds counts, and a line that is torn within a log is damage.
    sandbox.write("joined.log", [&whole[..], b"{\"tim", &whole[..20], b"\n"].concat());
    sandbox.text("export joined.log -o joined.csv");
    assert!(sandbox.read("joined.csv") == sandbox.read("whole.csv"));
    sandbox.write("damaged.log", [&ended, &whole[line_end + 1..]].concat());
    sandbox.fails("export damaged.log -o damaged.csv", 2, "the log is damaged");
}

#[test]
fn only_new_shapes_are_timed_when_the_profile_grows() {
    let sandbox = Sandbox::new();
    let profile = |shapes| {
        format!(
            "gpus = 't4'\n[[gemm]]\ntypes = 'f32'\nmax_kernels = 1\nmisaligned = false\nshapes = {shapes}"
        )
    };
    let new_timings =
        || sandbox.json("sweep p.toml --log p.log")["tables"][0]["new_timings"].as_u64().unwrap();
    sandbox.write("p.toml", profile("[[8, 8, 8]]"));
    let first = new_timings();
    sandbox.write("p.toml", profile("[[8, 8, 8], [9, 9, 9]]"));
    assert!(first > 0 && new_timings() == first);
}

#[test]
fn what_is_no_log_of_ours_is_refused_and_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.fails("sweep p.toml --log p.toml", 2, "not a log");
    assert_eq!(sandbox.read_text("p.toml"), PROFILE);

    for (text, words) in [
        ("{\"kernelpack_log\":2}\n{\"new\":", "version 2"),
        ("{\"kernelpack_log\":1}\n{\"times\":{\"shape\":[1],\"ns\":[]}}\n", "line 2: the log is damaged"),
        ("{\"kernelpack_log\":1}\n\0\0\n{", "p.log"),
    ] {
        sandbox.write("p.log", text);
        sandbox.fails("sweep p.toml --log p.log", 2, words);
        sandbox.fails("build p.toml --log p.log -o p.kpack", 2, words);
        assert_eq!(sandbox.read_text("p.log"), text);
    }
}

#[test]
fn two_sweeps_do_not_share_a_log() {
    let sandbox = Sandbox::new();
    let other = fs::File::create(sandbox.path("p.log")).unwrap();
    other.lock().unwrap();
    sandbox.fails("sweep p.toml --log p.log", 2, "another sweep");
}

#[test]
fn without_a_gpu_a_gpu_sweep_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fails("sweep p.toml --timing gpu --log p.log", 1, "no GPU");
    assert!(!sandbox.path("p.log").exists());
}

/// A limit on the size of files fails a write in mid-line, as a full disk does.
#[test]
fn a_full_disk_loses_only_the_torn_line() {
    let sandbox = Sandbox::with_pack();
    let mut limited = Command::new("/bin/sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 40; exec \"$0\" sweep p.toml --timing model --no-ptxas --log p.log",
    ]);
    let ran = limited.arg(env!("CARGO_BIN_EXE_kernelpack")).current_dir(sandbox.path("")).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.code() == Some(1) && said.contains("the same command goes on from there"), "{said}");
    let torn = sandbox.read_text("p.log");
    assert!(!torn.ends_with('\n'));

    sandbox.text("sweep p.toml --log p.log");
    assert!(sandbox.read_text("p.log").starts_with(torn.rsplit_once('\n').unwrap().0));
    sandbox.text("build p.toml --log p.log -o resumed.kpack");
    assert!(sandbox.read("resumed.kpack") == sandbox.read("p.kpack"));
}

#[test]
fn memory_stays_flat_while_a_log_grows_tenfold_and_when_it_is_resumed() {
    let sandbox = Sandbox::new();
    let peak_kib = |line: &str| {
        let mut command = sandbox.command(line);
        // The peak is to be what the sweep holds. By default the allocator takes huge pages and gives freed ones back
        // after a delay, which adds more than that, and an amount that depends on how the threads were scheduled.
        command.env("MIMALLOC_ALLOW_THP", "0").env("MIMALLOC_PURGE_DELAY", "0");
        let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn().unwrap(), 0);
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let so_far = status
                .split_once("VmHWM:")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            peak = so_far.unwrap_or(peak);
            thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success() && peak > 0);
        peak
    };
    let gpus: Vec<_> = (10..30).map(|count| format!("gpu{count}.toml")).collect();
    for (count, file) in (10..).zip(&gpus) {
        let t4 = include_str!("../../../profiles/gpus/t4.toml");
        sandbox.write(
            file,
            t4.replace("\"t4\"", &format!("'gpu{count}'")).replace("= 40\n", &format!("= {count}\n")),
        );
    }
    let sizes = "{ from = 64, to = 8192, steps = 12 }";
    let group = format!(
        "types = 'f16'\nlayouts = 'NT'\nmax_kernels = 1\nshapes = [{{ m = {sizes}, n = {sizes}, k = {sizes} }}]"
    );
    sandbox.write("p.toml", format!("gpus = {gpus:?}\nsearch.added_share = 0\n[[gemm]]\n{group}"));

    let usual = peak_kib("sweep p.toml --shard 0/10 --log small.log");
    let (tenfold, resumed) =
        (peak_kib("sweep p.toml --log large.log"), peak_kib("sweep p.toml --log large.log"));
    assert!(sandbox.read("large.log").len() > 9 * sandbox.read("small.log").len());
    assert!(tenfold.max(resumed) < usual + usual / 8, "{usual}, {tenfold} and {resumed} KiB");
}

/// The file has every kind of line and field of version 1, from two GPUs and three sittings. Never change it.
#[test]
fn a_log_of_version_1_opens_whole_and_can_be_appended_to() {
    let (sandbox, old) = (Sandbox::new(), include_str!("files/v1.log"));
    sandbox.write("v1.log", old);
    let log = Log::read(&[sandbox.path("v1.log")]).unwrap();
    let subjects: Vec<_> = log.subjects().map(|subject| format!("{subject}, {}", subject.source)).collect();
    let emulated = |signature| format!("{signature} on t4, emulated");
    assert_eq!(
        subjects,
        [
            emulated("custom/twice"),
            emulated("gemm/f16/NT"),
            emulated("gemm/f16/TN"),
            "gemm/f32/NN on a100, modelled".into()
        ]
    );
    assert_eq!((log.timings().count(), log.timings().filter(|(.., time)| time.is_none()).count()), (56, 18));
    let time = |layout: &str, shape: [i64; 4]| {
        let is_plain = |params: &str| params.contains(layout) && params.ends_with("split=none band=8");
        log.timings().find(|timing| timing.1 == shape && is_plain(timing.2)).unwrap().3.map(u64::from)
    };
    // From the first sitting, from the second, and from a final.
    let times = [time("NT", [8, 8, 256, 1]), time("NT", [48, 40, 32, 1]), time("TN", [48, 40, 32, 1])];
    assert_eq!(times, [7990, 4093, 4025].map(Some));

    sandbox.write(
        "p.toml",
        "gpus = 'l4'\n[[gemm]]\ntypes = 'f32'\nlayouts = 'NN'\nmax_kernels = 1\nshapes = [[8, 8, 8]]",
    );
    sandbox.text("sweep p.toml --log v1.log");
    assert!(sandbox.read_text("v1.log").strip_prefix(old).unwrap().contains(r#""gpu":"l4""#));
}
