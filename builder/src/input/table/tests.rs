use std::fs;

use expect_test::expect;
use kernelpack::Layout;
use kernelpack_profiles::Suite;
use proptest::prelude::*;

use super::*;

const PLAIN: &str = "m,dtype,tile,time_ms\n1024,f16,64,0.5\n1024,f16,128,\n8,f32,64,1.25\n";

fn read(bytes: &[u8]) -> Result<Timings> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.csv");
    fs::write(&path, bytes).unwrap();
    Timings::read(&path, &["m", "dtype"])
}

fn parse(text: &str) -> Result<Timings> {
    Timings::new(&Table::parse("t.csv", text, &["m", TIME_COLUMN])?, &["m"], &[])
}

#[test]
fn a_table_splits_into_shapes_configurations_and_times() {
    let timings = read(PLAIN.as_bytes()).unwrap();
    let text = |text: &str| Value::Text(text.into());
    assert_eq!(timings.config_columns, ["tile"]);
    assert_eq!(timings.shapes, [[Value::Integer(1024), text("f16")], [Value::Integer(8), text("f32")]]);
    assert_eq!(timings.configs, [[Value::Integer(64)], [Value::Integer(128)]]);
    let rows: Vec<_> = timings.rows.iter().map(|row| (row.shape, row.config, row.time_ms)).collect();
    assert_eq!(rows, [(0, 0, Some(0.5)), (0, 1, None), (1, 0, Some(1.25))]);
}

#[test]
fn every_way_of_saving_a_table_reads_the_same() {
    let texts = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " , ").replace("f16", "\"f16\""),
        PLAIN.replace('\n', ",,\n,,,,,\n\n"),
        format!("Sweep of m and dtype against time_ms\n\n# a \"comment\n{PLAIN}# no line end"),
        format!("# {PLAIN}"),
        format!("Timings (m, dtype, time_ms)\n\n{PLAIN}"),
        format!("# M, DTYPE, TIME_MS\n{PLAIN}"),
        PLAIN.replace("8,f32", "M,DType,tile,time_ms\n8,f32"),
        "sep=;\nm;dtype;tile;time_ms\n1.024;f16;64;0,5\n1024;f16;128;#N/A\n8;f32;64,0;1,250".into(),
        "DType,M,tile,Time (ms),note\nFP16,\"1,024\",64,5e-1,ok\nhalf,1024.0,128,NaN\nFloat32,8,64,1.250,"
            .into(),
        "m  dtype tile time_ms\n1024 f16  64 .5\n1024 f16 128 -\n   8 f32  64 1.25\n".into(),
        "|m|dtype|tile|time_ms|\n|---|---|---|--:|\n|1024|f16|64|0.5|\n|1024|f16|128||\n|8|f32|64|1.25|"
            .into(),
    ];
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let encoded: [Vec<u8>; 3] = [
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_be_bytes),
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_le_bytes),
        [b"Gr\xf6\xdfen\n", PLAIN.as_bytes()].concat(),
    ];
    let expected = read(PLAIN.as_bytes());
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(read(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn an_error_names_the_place_and_the_cause() {
    let tables = [
        "",
        "m,tile,time\n1,2,3",
        "m,tile,tile,time_ms\n1,2,3,4",
        "m,tile,time_ms\n",
        "m,time_ms,tile\n1,2,3",
        "title\n\nm,tile,time_ms\n# note\n\n1,2,fast\n",
        "m,tile,time_ms\n1,2,0",
        "m,tile,time_ms\n1,2,0,5",
        "m;tile;time_ms\n1;2;1,250",
        "m,tile,time_ms,note\n1,2,3,\"open\n4,5,6,ok\n",
        "m,tile,time_ms\n1,2,3\n,4,5\n",
        "m;tile;time_ms\n1;128,64;1.125",
        "m,tile,time_ms\n1,\"0,5\",\"1.250\"",
        "M,(m),tile,time_ms\n1,2,3,4",
    ];
    let errors: Vec<_> = tables.iter().map(|text| parse(text).unwrap_err()).collect();
    assert!(errors.iter().all(Error::is_bad_input));
    expect![[r#"
        t.csv: there is no header; it must name m, time_ms
        t.csv: line 1: the header has no column `time_ms`; is `time` meant to be it?
        t.csv: line 1: two columns are called `tile`; rename or remove one
        t.csv: there are no rows under the header
        t.csv: there is no configuration column; those must stand before `time_ms`
        t.csv: line 6, column `time_ms`: `fast` is not a number
        t.csv: line 2, column `time_ms`: a time of 0; leave it empty for a failure
        t.csv: line 2: 4 cells under a header of 3; put quotes around a cell that holds the separator
        t.csv: line 2, column `time_ms`: `1,250` could be 1250 or 1.25; use one decimal mark and no thousands separator, and write a fraction with more or fewer than three digits
        t.csv: line 2: a quote is opened and not closed
        t.csv: line 3, column `m`: the cell is empty, and every row needs its shape
        t.csv: line 2, column `time_ms`: `1.125` could be 1.125 or 1125; use one decimal mark and no thousands separator, and write a fraction with more or fewer than three digits
        t.csv: line 2, column `time_ms`: `1.250` could be 1.25 or 1250; use one decimal mark and no thousands separator, and write a fraction with more or fewer than three digits
        t.csv: line 1: both `M` and `(m)` could be `m`; rename or remove one
    "#]].assert_eq(&errors.iter().map(|error| format!("{error}\n")).collect::<String>());
}

#[test]
fn labels_that_look_like_numbers_stay_as_they_are_typed() {
    let text = "m,tile,id,time_ms\n\"1,024\",\"128,64\",128_256,1.125\n8,\"128,128\",7,2.25\n";
    let (timings, label) = (parse(text).unwrap(), |text: &str| Value::Text(text.into()));
    assert_eq!(timings.configs, [[label("128,64"), label("128_256")], [label("128,128"), Value::Integer(7)]]);
    assert_eq!((&timings.shapes[0][0], timings.rows[0].time_ms), (&Value::Integer(1024), Some(1.125)));
    let written =
        Table::parse("t", text, &["m"]).unwrap().to_csv_with(&["new"], |_| vec!["x".into()]).unwrap();
    assert!(written.ends_with("\n1024,\"128,64\",128_256,1.125,x\n8,\"128,128\",7,2.25,x\n"), "{written}");
}

#[test]
fn labels_stay_apart_among_whole_times_and_together_across_files() {
    assert_eq!(parse("m;tile;time_ms\n1;32,16;3\n1;32,160;5").unwrap().configs.len(), 2);
    let folder = tempfile::tempdir().unwrap();
    let paths = [("a.csv", "128,64"), ("b.csv", "256,128")].map(|(name, tile)| {
        let path = folder.path().join(name);
        fs::write(&path, format!("m,tile,time_ms\n1,\"{tile}\",0.5\n1,\"128,128\",0.25"))
            .map(|()| path)
            .unwrap()
    });
    let timings = Timings::new(&Table::read_timings(&paths, &["m"]).unwrap(), &["m"], &[]).unwrap();
    assert_eq!(timings.configs, ["128,64", "128,128", "256,128"].map(|tile| [Value::Text(tile.into())]));
}

#[test]
fn an_older_encoding_gives_the_same_numbers_and_a_note() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read =
        |bytes: &[u8]| fs::write(file.path(), bytes).map(|()| Table::read(file.path(), &["m"])).unwrap();
    let text = "Größe;m\u{a0};time_ms\né;4\u{a0}096;–\nµ;\u{a0}1’024;1\u{a0}200,5\n";
    let [modern, older] =
        [text.as_bytes(), &encoding_rs::WINDOWS_1252.encode(text).0].map(|bytes| read(bytes).unwrap());
    for table in [&modern, &older] {
        let Timings { shapes, rows, .. } = Timings::new(table, &["m"], &[]).unwrap();
        assert_eq!(shapes, [[Value::Integer(4096)], [Value::Integer(1024)]]);
        assert_eq!([rows[0].time_ms, rows[1].time_ms], [None, Some(1200.5)]);
    }
    assert!(modern.notes().is_empty() && older.notes()[0].contains("save it as `CSV UTF-8`"));
    assert!(read(b"m\0,\0").unwrap_err().to_string().contains("byte-order mark"));
}

#[test]
fn totals_are_left_out_or_refused_and_shapes_are_kept() {
    let fate = |text: &str, required: &[&str]| match Table::parse("t", &text.replace(' ', "\n"), required) {
        Ok(table) => format!("{} rows, {} notes", table.len(), table.notes().len()),
        Err(error) => error.to_string().split(": this looks").next().unwrap().to_owned(),
    };
    let layers = "q,16,4096,4096 up,16,11008,4096 out,64,512,1024";
    for (rows, expected) in [
        ("@ Total,96,15616,9216", "3 rows, 1 notes"),
        ("@ 合計,96,15616,9216", "3 rows, 1 notes"),
        ("@ ,96,15616,9216", "3 rows, 1 notes"),
        ("@ Jumla,96,15616,9216", "t: line 5"),
        ("@ Jumla,96,,", "3 rows, 1 notes"),
        ("@ Total,,,", "3 rows, 1 notes"),
        ("@ ,Total,15616,9216", "3 rows, 1 notes"),
        ("@ Total,96,15616,9216 Wastani,32,5205.33,3072", "3 rows, 2 notes"),
        ("@ Average,32,5205,3072", "3 rows, 1 notes"),
        ("@ Total,96,15616,1", "3 rows, 1 notes"),
        ("@ Max,64,11008,4096 Count,3,3,3", "5 rows, 2 notes"),
        ("Total,96,15616,9216 @", "3 rows, 1 notes"),
        ("@ Subtotal,96,15616,9216 a,1,2,3 Subtotal,1,2,3 Total,97,15618,9219", "4 rows, 3 notes"),
        ("@ ,96,15616,9216 a,1,2,3 b,2,2,8 ,3,4,11 Summe,198,31240,18454", "5 rows, 3 notes"),
        ("a,64,64,64 b,128,128,128 c,256,256,256 Jumla,448,448,448", "t: line 5"),
        // These are shapes.
        ("a,64,64,64 b,128,128,128 c,192,192,192 d,256,256,256", "4 rows, 0 notes"),
        ("a,1024,1024,1024 b,2048,2048,2048 c,3072,3072,3072", "3 rows, 1 notes"),
        ("a,16,64,64 b,48,64,64 c,32,64,64", "3 rows, 0 notes"),
        ("q,16,4096,4096 big,96,15616,9216 up,16,11008,4096 out,64,512,1024", "4 rows, 0 notes"),
        ("q,16,4096,4096 sum,16,512,4096 o,1,2,3", "3 rows, 0 notes"),
    ] {
        assert_eq!(
            fate(&format!("layer,m,n,k {}", rows.replace('@', layers)), &["m", "n", "k"]),
            expected,
            "{rows}"
        );
    }
    let tensors = |text| fate(text, &["channels", "size"]);
    assert_eq!(tensors("channels,size,filters 3,8x8,16 16,4x4,32 19,0,48"), "2 rows, 1 notes");
    assert_eq!(tensors("reduction,channels,size max,8,4x4 max,8,4x4 average,8,4x4"), "3 rows, 0 notes");
    assert_eq!(
        fate("op,m,time_ms max,8,1.5 min,8,1.5 sum,8,2.5 mean,8, x,8,1", &["m", TIME_COLUMN]),
        "5 rows, 0 notes"
    );
    for suite in Suite::all() {
        let headers = [&["m", "n", "k"][..], &["channels", "size"], &["rows", "columns"], &["heads", "dim"]];
        let table = headers.iter().find_map(|required| Table::parse(suite.name, suite.csv, required).ok());
        assert!(table.unwrap().notes().is_empty(), "{} of {}", suite.name, suite.operation);
    }
}

#[test]
fn a_row_is_no_header_and_other_cells_settle_a_size() {
    assert_eq!(Table::parse("t", "n,cached\n1024,N\n2048,Y", &["n"]).unwrap().len(), 2);
    let table = Table::parse("t", "m,weight\n\"4.000\",\"0,5\"", &["m"]).unwrap();
    assert_eq!(table.integer::<i64>(0, table.require("m").unwrap()), Ok(4000));
}

#[test]
fn a_parameter_behind_the_time_gets_a_warning() {
    let warning = |rows: &str| {
        let table = Table::parse("t.csv", &format!("m,tile,time_ms,warps\n{rows}"), &["m"]).unwrap();
        Timings::new(&table, &["m"], &[]).unwrap().warning(&table)
    };
    assert_eq!(warning("1,32,3,4\n1,32,3.1,4\n1,64,2,8"), None);
    assert!(
        warning("1,32,3,4\n1,32,1,8")
            .unwrap()
            .starts_with("t.csv: line 3 counts as a repeat of an earlier row, though `warps`")
    );
}

#[test]
fn a_written_table_is_plain_csv_and_reads_back_from_gzip() {
    let table = Table::parse("t", "m;name;old\n1.024;a,b;0,5\n", &["m"]).unwrap();
    let text = table.to_csv_with(&["OLD", "new"], |_| vec!["1".into(), String::new()]).unwrap();
    assert_eq!(text, "m,name,OLD,new\n1024,\"a,b\",1,\n");

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made/t.csv.gz");
    files::write_text(&path, &text).unwrap();
    assert_eq!(files::read_text(&path).unwrap(), text);
    let bytes = fs::read(&path).unwrap();
    assert!(read(&bytes[..bytes.len() - 9]).is_err(), "a cut archive is refused");
}

#[test]
fn the_built_in_gemm_suites_are_valid_lists() {
    for suite in Suite::all().iter().filter(|suite| suite.operation == "gemm") {
        let table = Table::parse(suite.name, suite.csv, &["m", "n", "k"]).unwrap();
        assert!(table.len() > 10, "{}", suite.name);
        for (row, column) in (0..table.len()).flat_map(|row| table.columns().map(move |column| (row, column)))
        {
            match table.name(column) {
                "layout" => _ = table.parsed::<Layout>(row, column).unwrap(),
                "dtype" => _ = table.parsed::<kernelpack::DType>(row, column).unwrap(),
                _ => assert!(table.integer::<u32>(row, column).unwrap() > 0),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_a_table_or_bad_input(
        header in "(m,tile,time_ms|m;tile;time_ms|m tile time_ms|)",
        body in "([0-9]{1,4}|[,;.\"# \n\te|'é\u{feff}\u{a0}-]|time_ms|m){0,30}",
    ) {
        match parse(&format!("{header}\n{body}")) {
            Ok(timings) => prop_assert!(timings.rows.iter().all(|row| row.time_ms.is_none_or(|ms| ms > 0.0))),
            Err(error) => prop_assert!(error.is_bad_input() && error.to_string().starts_with("t.csv: ")),
        }
    }

    #[test]
    fn a_time_reads_back_exactly_with_either_mark(time in 1e-9..1e9f64, comma: bool) {
        let text = format!("m;tile;time_ms\n1;1;0.5\n2;1;{time}");
        let timings = parse(&if comma { text.replace('.', ",") } else { text }).unwrap();
        prop_assert_eq!(timings.rows[1].time_ms, Some(time));
    }
}
