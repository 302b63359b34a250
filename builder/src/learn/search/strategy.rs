//! The strategies by name, and their options as a profile or the command line gives them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{
    Annealing, BasinHopping, Bayes, Firefly, Genetic, Hybrid, Pso,
    run::{Run, Stop, Stopped},
};
use crate::{Error, Result, support::closest};

/// How many of a warm start's best estimates are timed before the strategy takes over.
const FAVOURITES: usize = 4;

/// Kernel Tuner's names. Where it has a strategy that we lack, the most alike of ours stands in.
const ALIASES: [(&str, &[&str]); 7] = [
    ("exhaustive", &["brute-force"]),
    ("random", &["random-sample"]),
    ("bayes", &["bayes-opt"]),
    ("firefly", &["firefly-algorithm"]),
    ("genetic", &["genetic-algorithm", "diff-evo"]),
    ("annealing", &["simulated-annealing", "dual-annealing"]),
    ("basin-hopping", &["basinhopping", "minimize", "mls", "greedy-mls", "ordered-greedy-mls", "greedy-ils"]),
];

/// A way to search, with its options.
///
/// In a profile it is a name, `"genetic"`, or a table: `{ name = "genetic", population = 20 }`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", tag = "name", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Strategy {
    /// A Gaussian process that takes turns with local search.
    Default(Hybrid),
    /// Every configuration: by its estimate if there is one, else in order.
    Exhaustive {},
    /// Uniformly at random.
    Random {},
    /// A Gaussian process and an acquisition function.
    Bayes(Bayes),
    /// Particle swarm optimisation.
    Pso(Pso),
    /// The firefly algorithm.
    Firefly(Firefly),
    /// Local descents, with jumps between them.
    BasinHopping(BasinHopping),
    /// Simulated annealing.
    Annealing(Annealing),
    /// A genetic algorithm.
    Genetic(Genetic),
}

impl Default for Strategy {
    fn default() -> Self {
        Self::Default(Hybrid::default())
    }
}

impl Strategy {
    /// Every strategy's name.
    pub const NAMES: [&str; 9] = [
        "default",
        "exhaustive",
        "random",
        "bayes",
        "pso",
        "firefly",
        "basin-hopping",
        "annealing",
        "genetic",
    ];

    /// A strategy by name, with options written as `key=value`.
    pub fn parse(name: &str, options: &[impl AsRef<str>]) -> Result<Self> {
        let mut table = toml::Table::new();
        for option in options.iter().map(AsRef::as_ref) {
            let (key, value) = option
                .split_once('=')
                .ok_or_else(|| Error::input(format!("write the option `{option}` as key=value")))?;
            let value = value.trim();
            table.insert(key.trim().replace('-', "_"), value.parse().unwrap_or_else(|_| value.into()));
        }
        Self::from_options(name, table)
    }

    fn from_options(given: &str, options: toml::Table) -> Result<Self> {
        let spelling = given.trim().to_lowercase().replace('_', "-");
        let alias = ALIASES.iter().find(|(_, aliases)| aliases.contains(&spelling.as_str()));
        let name = alias.map_or(spelling.as_str(), |(name, _)| name);
        if !Self::NAMES.contains(&name) {
            let hint = closest(name, Self::NAMES)
                .map(|near| format!(" (did you mean `{near}`?)"))
                .unwrap_or_default();
            return Err(Error::input(format!(
                "unknown strategy `{given}`{hint}; use one of {}",
                Self::NAMES.join(", ")
            )));
        }
        let read = |mut table: toml::Table| {
            table.insert("name".into(), name.into());
            Self::deserialize(toml::Value::Table(table)).map_err(|error| Error::input(error.message()))
        };
        // One at a time first, since serde does not say which option had the wrong type.
        for (key, value) in &options {
            let alone = toml::Table::from_iter([(key.clone(), value.clone())]);
            read(alone).map_err(|error| error.at(format_args!("strategy `{name}`, option `{key}`")))?;
        }
        let strategy = read(options)?;
        strategy.validate().map_err(|error| error.at(format_args!("strategy `{name}`")))?;
        Ok(strategy)
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Exhaustive {} | Self::Random {} => Ok(()),
            Self::Default(options) => options.validate(),
            Self::Bayes(options) => options.validate(),
            Self::Pso(options) => options.validate(),
            Self::Firefly(options) => options.validate(),
            Self::BasinHopping(options) => options.validate(),
            Self::Annealing(options) => options.validate(),
            Self::Genetic(options) => options.validate(),
        }
    }

    pub(super) fn drive(&self, run: &mut Run, winners: &[usize]) -> Stopped {
        let favourites = if let Self::Exhaustive {} = self { usize::MAX } else { FAVOURITES };
        let favourites: Vec<usize> = run.ranking.iter().copied().take(favourites).collect();
        for turn in 0..winners.len().max(favourites.len()) {
            for &point in winners.get(turn).into_iter().chain(favourites.get(turn)) {
                run.time(point)?;
            }
        }
        match self {
            Self::Exhaustive {} => {
                (0..run.space.len()).try_for_each(|point| run.time(point).map(drop))?;
                Err(Stop::Finished)
            }
            Self::Random {} => loop {
                run.time_random()?;
            },
            Self::Default(options) => options.drive(run),
            Self::Bayes(options) => options.drive(run),
            Self::Pso(options) => options.drive(run),
            Self::Firefly(options) => options.drive(run),
            Self::BasinHopping(options) => options.drive(run),
            Self::Annealing(options) => options.drive(run),
            Self::Genetic(options) => options.drive(run),
        }
    }
}

impl Serialize for Strategy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Strategy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, options) = match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(mut table) => (table.remove("name").unwrap_or("default".into()), table),
            name => (name, toml::Table::new()),
        };
        let name = name
            .as_str()
            .ok_or_else(|| de::Error::custom("a strategy is a name, or a table with a `name`"))?;
        Self::from_options(name, options).map_err(de::Error::custom)
    }
}
