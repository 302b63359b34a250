//! Kernel Tuner's cache files, and results in the T4 format.

use std::{fmt, marker::PhantomData, path::Path};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::Value as Json;

use super::{TIME_COLUMN, Table, Value};
use crate::{Context, Error, Result, input::json, support::files};

/// The columns that a cache's `problem_size` becomes.
pub(super) const SIZE_COLUMNS: [&str; 3] = ["problem_size_x", "problem_size_y", "problem_size_z"];
/// The other columns that say what a cache is of.
pub(super) const NAME_COLUMNS: [&str; 2] = ["device_name", "kernel_name"];
/// Older releases give a configuration that failed this time.
const FAILED_MS: f64 = 1e20;
/// How deep a result lies: in the file's object, in the list of results, and in itself.
const RESULT_DEPTH: usize = 3;

/// One kernel's configurations, timed on one problem.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TunerResults {
    /// The GPU, as its driver names it. T4 results do not say.
    pub device_name: Option<String>,
    /// T4 results do not say.
    pub kernel_name: Option<String>,
    /// Up to three sizes, or none in T4 results. A size is text where it depends on the parameters.
    pub problem_size: Vec<Value>,
    /// The names of the tunable parameters.
    pub parameters: Vec<String>,
    /// A value for each parameter, with `true` as 1, and the milliseconds: `None` if it failed. A
    /// configuration that breaks the restrictions has no row.
    pub rows: Vec<(Vec<Value>, Option<f64>)>,
    /// What the tuner aimed for, if that ranks the rows in another order than their times, as energy may.
    pub other_objective: Option<String>,
}

impl TunerResults {
    /// Reads a file, which may be gzipped. Of one that a killed run left, the whole results are kept.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text(path)?).map_err(|error| error.at(path.display()))
    }

    /// As [`TunerResults::read`], from text.
    pub fn parse(text: &str) -> Result<Self> {
        let file: File =
            serde_json::from_slice(&mended(text)).or_input("not Kernel Tuner's cache or T4 results")?;
        let sizes = match &file.problem_size {
            Json::Null => &[],
            Json::Array(sizes) => &sizes[..],
            size => std::slice::from_ref(size),
        };
        let mut results = Self {
            device_name: file.device_name,
            kernel_name: file.kernel_name,
            problem_size: sizes.iter().take(SIZE_COLUMNS.len()).map(value).collect(),
            parameters: file.tune_params_keys,
            ..Self::default()
        };
        let first_objective = || file.results.as_ref()?.first()?.objectives.first().cloned();
        let (objective, mut scores) =
            (file.objective.clone().or_else(first_objective).unwrap_or_default(), Vec::new());
        match (file.cache, file.results) {
            (Some(Ordered(cache)), _) => {
                for (key, entry) in cache {
                    let added = results.add_cached(&entry);
                    added.map_err(|error| error.at(format_args!("the entry `{key}`")))?;
                    scores.resize(results.rows.len(), entry.require(&objective).ok().and_then(number));
                }
            }
            (None, Some(list)) => {
                for (number, result) in (1..).zip(list) {
                    let added = results.add_t4(&result, &file.metadata.timeunit);
                    added.map_err(|error| error.at(format_args!("result {number}")))?;
                    scores.resize(results.rows.len(), result.measured(&objective));
                }
            }
            (None, None) => {
                return Err(Error::input(
                    "this JSON has no `cache`, as Kernel Tuner's, and no `results`, as T4",
                ));
            }
        }
        if results.rows.is_empty() {
            return Err(Error::input("it holds no whole result"));
        }
        results.other_objective = (!results.ranks_as_time(&scores)).then_some(objective);
        Ok(results)
    }

    /// Whether the rows' scores only rise with their times, or only fall, as GFLOP/s do.
    fn ranks_as_time(&self, scores: &[Option<f64>]) -> bool {
        let mut pairs =
            Vec::from_iter(self.rows.iter().zip(scores).filter_map(|((_, time), score)| time.zip(*score)));
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        pairs.is_sorted_by_key(|pair| pair.1) || pairs.is_sorted_by_key(|pair| -pair.1)
    }

    fn add_cached(&mut self, entry: &Ordered<Json>) -> Result<()> {
        let time = entry.require("time")?;
        if time.as_str() == Some("InvalidConfig") {
            return Ok(());
        }
        self.add(entry, number(time))
    }

    fn add_t4(&mut self, result: &T4Result, file_unit: &str) -> Result<()> {
        if self.parameters.is_empty() {
            self.parameters = result.configuration.0.iter().map(|(name, _)| name.clone()).collect();
        }
        match result.invalidity.as_str() {
            "constraints" => Ok(()),
            "correct" if result.correctness.as_f64() != Some(0.0) => {
                self.add(&result.configuration, result.time_ms(file_unit)?)
            }
            _ => self.add(&result.configuration, None),
        }
    }

    fn add(&mut self, entry: &Ordered<Json>, time_ms: Option<f64>) -> Result<()> {
        let values = self.parameters.iter().map(|name| entry.require(name).map(value));
        self.rows
            .push((values.collect::<Result<_>>()?, time_ms.filter(|&time| time > 0.0 && time < FAILED_MS)));
        Ok(())
    }

    /// The parameters and `time_ms`; then what the file says of its problem, which is the same in all rows.
    pub(super) fn into_table(self, source: &str) -> Result<Table> {
        let sizes = SIZE_COLUMNS.into_iter().zip(self.problem_size.iter().map(Value::to_string));
        let names = NAME_COLUMNS.into_iter().zip([self.device_name, self.kernel_name]);
        let (columns, cells): (Vec<_>, Vec<_>) =
            sizes.chain(names.filter_map(|(column, name)| Some((column, name?)))).unzip();
        let header = self.parameters.iter().map(String::as_str).chain([TIME_COLUMN]).chain(columns);
        let row = |(values, time_ms): &(Vec<Value>, Option<f64>)| {
            let time = time_ms.map(|time| time.to_string()).unwrap_or_default();
            values.iter().map(Value::to_string).chain([time]).chain(cells.clone()).collect()
        };
        Table::from_rows(source, header.map(String::from).collect(), self.rows.iter().map(row))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    device_name: Option<String>,
    kernel_name: Option<String>,
    problem_size: Json,
    objective: Option<String>,
    tune_params_keys: Vec<String>,
    cache: Option<Ordered<Ordered<Json>>>,
    metadata: Metadata,
    results: Option<Vec<T4Result>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    timeunit: String,
}

#[derive(Deserialize)]
struct T4Result {
    configuration: Ordered<Json>,
    invalidity: String,
    #[serde(default)]
    correctness: Json,
    #[serde(default)]
    measurements: Vec<Measurement>,
    #[serde(default)]
    objectives: Vec<String>,
}

#[derive(Deserialize)]
struct Measurement {
    name: String,
    value: Json,
    #[serde(default)]
    unit: String,
}

impl T4Result {
    fn measured(&self, name: &str) -> Option<f64> {
        number(&self.measurements.iter().find(|measurement| measurement.name == name)?.value)
    }

    fn time_ms(&self, file_unit: &str) -> Result<Option<f64>> {
        let is_time = |measurement: &&Measurement| {
            ["time", "runtime"].iter().any(|name| measurement.name.eq_ignore_ascii_case(name))
        };
        let time = self.measurements.iter().find(is_time);
        let time = time.ok_or_else(|| Error::input("it has no measurement named `time`"))?;
        let milliseconds = match if time.unit.is_empty() { file_unit } else { &time.unit } {
            // Published files have the second spelling.
            "" | "ms" | "milliseconds" | "miliseconds" => 1.0,
            "s" | "seconds" => 1e3,
            "us" | "microseconds" => 1e-3,
            "ns" | "nanoseconds" => 1e-6,
            unit => return Err(Error::input(format!("its time is in `{unit}`; use s, ms, us or ns"))),
        };
        Ok(number(&time.value).map(|time| time * milliseconds))
    }
}

/// A number, also in quotes. Other text names a failure.
fn number(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

fn value(json: &Json) -> Value {
    match json {
        Json::Bool(flag) => Value::Integer((*flag).into()),
        Json::String(text) => Value::Text(text.as_str().into()),
        _ => (json.as_i64().map(Value::Integer))
            .or_else(|| json.as_f64().map(Value::from))
            .unwrap_or_else(|| Value::Text(json.to_string().into())),
    }
}

/// Plain JSON from what Python writes. A file that was never closed is cut after its last whole result, and closed.
fn mended(text: &str) -> Vec<u8> {
    let (mut json, mut closers, mut whole) = (Vec::with_capacity(text.len()), Vec::new(), None);
    for piece in json::pieces(text) {
        json.extend_from_slice(piece);
        let byte = piece[0];
        let depth = match byte {
            b'{' | b'[' => {
                closers.push(if byte == b'{' { b'}' } else { b']' });
                closers.len()
            }
            b'}' | b']' => closers.pop().map_or(0, |_| closers.len()),
            _ => continue,
        };
        if depth < RESULT_DEPTH {
            whole = Some((json.len(), closers.clone()));
        }
    }
    if let Some((length, open)) = whole.filter(|_| !closers.is_empty()) {
        json.truncate(length);
        json.extend(open.iter().rev());
    }
    json
}

/// An object's members in the file's order.
struct Ordered<T>(Vec<(String, T)>);

impl<T> Ordered<T> {
    fn require(&self, name: &str) -> Result<&T> {
        let member = self.0.iter().find(|(key, _)| key == name);
        member.map(|(_, value)| value).ok_or_else(|| Error::input(format!("it has no `{name}`")))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Ordered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
            type Value = Ordered<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Ordered<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Ordered)
            }
        }

        deserializer.deserialize_map(Members(PhantomData))
    }
}
