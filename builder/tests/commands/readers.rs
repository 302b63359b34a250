//! Properties of the readers of tables and profiles: any way of saving gives the same, and no damage panics.

use kernelpack_builder::{
    files,
    profile::{self, Profile},
    table::{Table, Timings, Value},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use crate::sandbox::Sandbox;

/// How a person, or a spreadsheet, saves a table.
#[derive(Clone, Debug)]
struct Habits {
    separator: &'static str,
    has_decimal_commas: bool,
    quotes: bool,
    shouts: bool,
    title: &'static str,
    newline: &'static str,
    encoding: &'static str,
    shape_is_last: bool,
}

fn habits() -> impl Strategy<Value = Habits> {
    let separators = select(&[",", ", ", ";", "\t", " | "][..]);
    let titles = select(&["", "Timings of m, by tile\n\n", "# m,tile\n", "\n\n"][..]);
    let encodings = select(&["utf-8", "utf-8 with a mark", "utf-16le", "utf-16be"][..]);
    (separators, any::<[bool; 4]>(), titles, select(&["\n", "\r\n", "\r", "\n\n"][..]), encodings).prop_map(
        |(separator, [commas, quotes, shouts, shape_is_last], title, newline, encoding)| Habits {
            has_decimal_commas: commas && (quotes || !separator.starts_with(',')),
            separator,
            quotes: quotes && separator.len() == 1,
            shouts,
            title,
            newline,
            encoding,
            shape_is_last,
        },
    )
}

impl Habits {
    fn save(&self, rows: impl Iterator<Item = [String; 3]>) -> Vec<u8> {
        let line = |mut cells: [String; 3]| {
            cells.rotate_left(self.shape_is_last.into());
            let is_quotable = self.quotes || !self.separator.starts_with(',');
            let cells =
                cells.map(
                    |cell| if self.has_decimal_commas && is_quotable { cell.replace('.', ",") } else { cell },
                );
            cells.map(|cell| if self.quotes { format!("\"{cell}\"") } else { cell }).join(self.separator)
                + "\n"
        };
        let header =
            ["m", "tile", "time_ms"].map(|name| if self.shouts { name.to_uppercase() } else { name.into() });
        let text =
            format!("{}{}", self.title, [header].into_iter().chain(rows).map(line).collect::<String>());
        let marked = format!("\u{feff}{}", text.replace('\n', self.newline));
        match self.encoding {
            "utf-8" => marked.as_bytes()[3..].into(),
            "utf-16le" => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "utf-16be" => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => marked.into(),
        }
    }
}

/// Splices bits of syntax into a text, each over up to eight of its characters.
fn damaged(text: String) -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const BITS: &[&str] = &[
        "", "\"", "'", ",", ";", "\n", "#", "[", "]", "{", "}", "=", ".", "-", "0", "é", "\u{feff}", "\\", "nan", "1e308",
        "-1", "9223372036854775807", "2147483648", "[]", "{}", "true", "\"all\"", "null",
    ];
    let splices = prop::collection::vec((0..text.chars().count(), 0..8_usize, select(BITS)), 1..4);
    splices.prop_map(move |splices| {
        let mut text: Vec<char> = text.chars().collect();
        for (at, length, bit) in splices {
            text.splice(at.min(text.len())..(at + length).min(text.len()), bit.chars());
        }
        text.into_iter().collect()
    })
}

const TABLE: &str = "A title\nm;dtype;tile;time_ms;note\n1.024;fp16;\"a;b\";0,5;\n8;half;16;;failed\n# no row\n8;f32;16;1,25;x\n";
const CACHE: &str = r#"{"problem_size": [8], "tune_params_keys": ["m", "tile"], "cache": {
"8,1": {"m": 8, "tile": 1, "time": 0.5}, "8,2": {"m": 8, "tile": 2.5, "time": NaN}}}"#;
const PROFILE: &str = r#"gpus = ["t4"]
max_bytes = "1 MB"
search = { strategy = { name = "pso", population = 20 }, evaluations = 9 }
tree = { max_depth = 3 }
[[gemm]]
types = ["f16"]
layouts = "NT"
shapes = [[8, 16, 32], { m = { from = 1, to = 64, steps = 3 }, n = [8], k = 8, weight = 2.5 }]
pinned = [1, 2, 3]
[[conv]]
types = "f32"
shapes = { channels = 8, size = [6, 6], filters = 4, groups = 2, window = 3, stride = 2, padding = 1 }
[[pool]]
types = "f32"
shapes = { channels = 8, size = [6, 6], window = 2 }
"#;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_table_reads_the_same_however_it_was_saved(
        habits in habits(),
        rows in prop::collection::vec((1..1_i64 << 31, 0..4096_i64, prop::option::of(1..10_000_000_u32)), 1..6),
    ) {
        // With three decimals, the mark alone cannot tell a fraction from thousands.
        let time = |ticks: Option<u32>| ticks.map(|ticks| format!("{}.{:04}", ticks / 10_000, ticks % 10_000));
        let cells = rows.iter().map(|&(m, tile, ticks)| [m.to_string(), tile.to_string(), time(ticks).unwrap_or_default()]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), habits.save(cells)).unwrap();
        let Timings { shapes, configs, rows: read, .. } = Timings::read(file.path(), &["m"]).unwrap();
        prop_assert_eq!(read.len(), rows.len());
        for (row, (m, tile, ticks)) in read.into_iter().zip(rows) {
            prop_assert_eq!([&shapes[row.shape], &configs[row.config]], [&[Value::Integer(m)], &[Value::Integer(tile)]]);
            prop_assert_eq!(row.time_ms, time(ticks).map(|time| time.parse().unwrap()));
        }
    }

    #[test]
    fn a_damaged_table_is_read_or_refused_by_name(text in damaged(TABLE.into()).prop_union(damaged(CACHE.into()))) {
        match Table::parse("t.csv", &text, &["m", "time_ms"]).and_then(|table| Timings::new(&table, &["m"], &[])) {
            Ok(timings) => prop_assert!(timings.rows.iter().all(|row| row.time_ms.is_none_or(|time| time > 0.0))),
            Err(error) => prop_assert!(error.is_bad_input() && error.to_string().contains("t.csv"), "{error}"),
        }
    }

    #[test]
    fn a_damaged_profile_is_read_or_refused_by_name(text in damaged(PROFILE.into()).prop_union(damaged(profile::starter(&["t4".into()])))) {
        if let Err(error) = Profile::parse("p.toml".as_ref(), &text) {
            prop_assert!(error.is_bad_input() && error.to_string().contains("p.toml"), "{error}");
        }
    }
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    let sandbox = Sandbox::new();
    let (open, close) = ("[".repeat(100_000), "]".repeat(100_000));
    let product =
        "{ m = { from = 1, to = 99999, steps = 9999 }, n = { from = 1, to = 99999, steps = 9999 }, k = 1 }";
    for (profile, words) in [
        (format!("gpus = {open}{close}"), "recurs"),
        (format!("{} = 1", ["a"; 100_000].join(".")), "recurs"),
        (format!("gpus = 't4'\n[[gemm]]\ntypes = 'f16'\nshapes = {product}"), "the limit is 100000"),
        ("#".repeat(17 << 20), "16 MiB"),
    ] {
        files::write_text(&sandbox.path("p.toml"), &profile).unwrap();
        let ran = sandbox.run("build p.toml -o p.kpack");
        assert!(
            ran.status == 2 && ran.stderr.contains(words) && ran.stderr.len() < 2000,
            "{words}: {:.300}",
            ran.stderr
        );
    }
    sandbox.write("t.csv", (0..1000).map(|column| format!("c{column},")).collect::<String>() + "time_ms");
    sandbox.fails("search t.csv", 2, "at most 1000");
}
