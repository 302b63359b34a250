//! Every strategy through the one interface, on a made-up kernel with restrictions and failures.

use std::collections::BTreeSet;

use expect_test::expect;

use super::*;
use crate::input::table::{Table, Value};

/// Tiles whose area is restricted, a category, and a parameter that never changes.
fn rows() -> Vec<Vec<Value>> {
    let tiles = (1..=16).flat_map(|x| (1..=16).map(move |y| (x, y))).filter(|(x, y)| x * y <= 160);
    let rows =
        tiles.flat_map(|(x, y)| (1..=4).map(move |stages| (x, y, stages))).flat_map(|(x, y, stages)| {
            let row = move |load: &str| {
                [x, y, stages, 32].map(Value::Integer).into_iter().chain([Value::Text(load.into())])
            };
            ["plain", "async", "staged"].map(|load| row(load).collect())
        });
    rows.collect()
}

/// 1 at best, at (11, 6, 3, async).
fn time(row: &[Value]) -> Option<f64> {
    let [x, y, stages] = [0, 1, 2].map(|column| row[column].as_f64().unwrap());
    let load = if row[4] == Value::Text("async".into()) { 0.0 } else { 0.3 };
    let distance = (x - 11.0).abs() + (y - 6.0).abs() + (stages - 3.0).abs();
    (x * y * stages <= 220.0).then_some(1.0 + 0.1 * distance + load)
}

fn strategies() -> Vec<Strategy> {
    let named = Strategy::NAMES.map(|name| Strategy::parse(name, &[""; 0]).unwrap());
    let bayes = ["poi", "ucb", "portfolio"]
        .map(|name| Strategy::parse("bayes", &[format!("acquisition={name}")]).unwrap());
    named.into_iter().chain(bayes).collect()
}

fn search(rows: &[Vec<Value>], strategy: &Strategy, budget: usize, seed: u64, warm: &WarmStart) -> Outcome {
    let search = Search { strategy: strategy.clone(), budget: Budget::evaluations(budget), seed };
    let mut calls = Vec::new();
    let objective = |row: usize| {
        calls.push(row);
        Ok(time(&rows[row]))
    };
    let outcome = search.run(&Space::new(rows).unwrap(), warm, objective).unwrap();
    assert!(outcome.trials.iter().map(|trial| trial.config).eq(calls.iter().copied()));
    assert_eq!(calls.len(), budget.min(rows.len()), "{strategy:?} spends its budget");
    assert_eq!(calls.iter().collect::<BTreeSet<_>>().len(), calls.len(), "{strategy:?} times nothing twice");
    outcome
}

#[test]
fn every_strategy_that_learns_beats_random_by_far() {
    let rows = rows();
    let excess = |strategy: &Strategy| {
        let best =
            |seed| search(&rows, strategy, 100, seed, &WarmStart::default()).best().unwrap().time.unwrap();
        (0..10).map(|seed| best(seed) - 1.0).sum::<f64>()
    };
    let random = excess(&Strategy::Random {});
    for strategy in
        strategies().iter().filter(|s| !matches!(s, Strategy::Random {} | Strategy::Exhaustive {}))
    {
        assert!(excess(strategy) < random / 2.0, "{strategy:?}: {} against {random}", excess(strategy));
    }
    assert_eq!(excess(&Strategy::default()), 0.0);
}

#[test]
fn every_strategy_exhausts_small_and_failing_spaces() {
    let all = rows();
    let failing: Vec<_> = all.iter().filter(|row| time(row).is_none()).take(40).cloned().collect();
    let scattered: Vec<_> = all.iter().step_by(61).cloned().collect();
    for strategy in strategies() {
        for rows in [&all[..0], &all[..1], &all[..2], &scattered] {
            search(rows, &strategy, 1000, 1, &WarmStart::default());
        }
        assert_eq!(search(&failing, &strategy, 1000, 1, &WarmStart::default()).best(), None);
    }
}

#[test]
fn the_model_outlasts_its_memory_and_its_pool() {
    search(&rows()[..900], &Strategy::default(), 900, 0, &WarmStart::default());
}

#[test]
fn a_seed_fixes_the_search_and_a_larger_budget_extends_it() {
    let (rows, cold) = (rows(), WarmStart::default());
    for strategy in strategies().iter().filter(|strategy| **strategy != Strategy::Exhaustive {}) {
        let trials = |budget, seed| search(&rows, strategy, budget, seed, &cold).trials;
        assert_eq!(trials(40, 7), trials(50, 7)[..40]);
        assert_ne!(trials(40, 7), trials(40, 8));
    }
}

#[test]
fn a_warm_start_is_timed_first_and_survives_a_wrong_model() {
    let rows = rows();
    let estimates: Vec<f64> =
        (0..rows.len()).map(|row| if row == 0 { -f64::NAN } else { row as f64 }).collect();
    let warm = WarmStart { estimates, winners: vec![500, 500, 600] };
    for strategy in strategies() {
        let tried: Vec<_> =
            search(&rows, &strategy, 30, 0, &warm).trials.iter().map(|trial| trial.config).collect();
        assert_eq!(tried[..6], [500, 1, 2, 600, 3, 4]);
    }
    assert_eq!(search(&rows, &Strategy::default(), 100, 0, &warm).best().unwrap().time, Some(1.0));
}

#[test]
fn a_time_budget_allows_one_evaluation_and_an_error_ends_the_search() {
    let (space, cold) = (Space::new(&rows()).unwrap(), WarmStart::default());
    for strategy in strategies() {
        let search = Search { strategy, budget: Budget { evaluations: None, seconds: Some(1e-12) }, seed: 0 };
        assert_eq!(search.run(&space, &cold, |_| Ok(Some(1.0))).unwrap().trials.len(), 1);
        assert_eq!(search.run(&space, &cold, |_| Err(Error::failed("lost"))), Err(Error::failed("lost")));
    }
}

#[test]
fn a_profile_gives_a_name_or_a_table() {
    let read = |text: &str| toml::from_str::<Search>(text).unwrap().strategy;
    assert_eq!(read("strategy = 'basin-hopping'"), Strategy::BasinHopping(BasinHopping::default()));
    let tuned = Strategy::Pso(Pso { population: 5, social: 2.0, ..Pso::default() });
    assert_eq!(read("strategy = { name = 'pso', population = 5, social = 2 }"), tuned);
    for strategy in strategies() {
        assert_eq!(
            read(&toml::to_string(&Search { strategy: strategy.clone(), ..Search::default() }).unwrap()),
            strategy
        );
    }
}

#[test]
fn bad_settings_say_what_is_allowed() {
    let parse = |name, option| Strategy::parse(name, &[option]).unwrap_err();
    let run =
        |search: Search, warm| search.run(&Space::new(&rows()).unwrap(), &warm, |_| Ok(None)).unwrap_err();
    let errors = [
        parse("anealing", "hot=1"),
        parse("annealing", "hot"),
        parse("annealing", "heat=1"),
        parse("annealing", "hot=nan"),
        parse("bayes", "acquisition=best"),
        parse("default", "local=0.9"),
        run(Search { budget: Budget::evaluations(0), ..Search::default() }, WarmStart::default()),
        run(Search::default(), WarmStart { estimates: vec![1.0], winners: Vec::new() }),
        Space::new(&[[Value::Integer(1)], [Value::Integer(1)]]).unwrap_err(),
    ];
    assert!(errors.iter().all(Error::is_bad_input));
    expect![[r#"
        unknown strategy `anealing` (did you mean `annealing`?); use one of default, exhaustive, random, bayes, pso, firefly, basin-hopping, annealing, genetic
        write the option `hot` as key=value
        strategy `annealing`, option `heat`: unknown field `heat`, expected one of `initial`, `hot`, `cold`, `cycle`
        strategy `annealing`: `hot` is NaN; it must be from 1e-6 to 100.0
        strategy `bayes`, option `acquisition`: unknown variant `best`, expected one of `ei`, `poi`, `ucb`, `portfolio`
        strategy `default`: `local + escape` is 1.15; it must be from 0.0 to 1.0
        the budget is 0 evaluations; allow at least 1
        the warm start is not for this space of 2760 configurations
        configurations 0 and 1 have the same parameters
    "#]].assert_eq(&errors.map(|error| format!("{error}\n")).concat());
}

#[test]
fn a_replay_hands_winners_to_the_nearest_shape() {
    let csv = "m,tile,time_ms,guess\n8,a,1,1\n8,b,2,2\n8,c,,3\n4096,a,4,2\n4096,b,2,1\n16,a,1,2\n16,b,3,1\n";
    let replay = Replay::new(&Table::parse("t.csv", csv, &["m"]).unwrap(), &["m"], Some("guess")).unwrap();
    let regrets = |neighbours| {
        let search = Search { budget: Budget::evaluations(1), ..Search::default() };
        replay.run(&search, neighbours).unwrap().iter().map(|shape| shape.regret.unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(regrets(0), [1.0, 1.0, 3.0]);
    assert_eq!(regrets(1), [1.0, 2.0, 1.0]);
    assert_eq!(nearest_shapes(&[100, 0], [&[1000, 0][..], &[20, 0], &[300, 0], &[100, 0]], 3), [3, 2, 1]);
}
