//! A letter, a colour and a short name for each of a table's kernels.

use maud::{Markup, html};

use crate::{operation::params::beyond, pack::dispatch::Dispatch};

/// The style sheet has this many colours, as the classes `k0` and on.
const COLOURS: usize = 12;

pub(super) struct Legend {
    /// Those that buy most first.
    pub kernels: Vec<KernelLabel>,
    /// For each configuration, its place in `kernels`, and the parameters that tell it from the others there.
    configurations: Vec<(usize, String)>,
}

pub(super) struct KernelLabel {
    /// The parameters that its configurations share, but for those that the whole table does.
    pub name: String,
    pub configurations: Vec<u16>,
}

impl Legend {
    pub fn new(dispatch: &Dispatch) -> Self {
        let all = 0..dispatch.table.configurations.len() as u16;
        let main = |configuration: u16| dispatch.own_kernels(configuration);
        let mut order = Vec::new();
        for kernel in dispatch.table.evidence.ladder.iter().map(|rung| rung.0).chain(all.clone()).map(main) {
            order.extend((!order.contains(&kernel)).then_some(kernel));
        }
        let everywhere = if order.len() > 1 { common(dispatch, all.clone()) } else { String::new() };
        let mut configurations = vec![(0, String::new()); all.len()];
        let entry = |(place, kernel): (usize, Vec<usize>)| {
            let own: Vec<u16> = all.clone().filter(|&index| main(index) == kernel).collect();
            let shared = common(dispatch, own.iter().copied());
            for &index in &own {
                configurations[usize::from(index)] = (place, beyond(dispatch.params(index), &shared));
            }
            KernelLabel { name: beyond(&shared, &everywhere), configurations: own }
        };
        Self { kernels: order.into_iter().enumerate().map(entry).collect(), configurations }
    }

    /// A configuration's place in [`Legend::kernels`].
    pub fn kernel(&self, configuration: u16) -> usize {
        self.configurations[usize::from(configuration)].0
    }

    /// Empty for the only configuration of its kernel.
    pub fn variant(&self, configuration: u16) -> &str {
        &self.configurations[usize::from(configuration)].1
    }

    /// The kernel's letter on its colour, and the launch arguments.
    pub fn label(&self, configuration: u16) -> Markup {
        html! { (chip(self.kernel(configuration))) " " (self.variant(configuration)) }
    }
}

fn common(dispatch: &Dispatch, configurations: impl Iterator<Item = u16>) -> String {
    let params = configurations.map(|index| dispatch.params(index).to_owned());
    params.reduce(|shared, params| beyond(&shared, &beyond(&shared, &params))).unwrap_or_default()
}

pub(super) fn letter(kernel: usize) -> String {
    let letter = char::from(b'A' + (kernel % 26) as u8);
    if kernel < 26 { letter.into() } else { format!("{letter}{}", kernel / 26) }
}

pub(super) fn class(kernel: usize) -> String {
    format!("k{}", kernel % COLOURS)
}

pub(super) fn chip(kernel: usize) -> Markup {
    html! { b class=(class(kernel)) { (letter(kernel)) } }
}
