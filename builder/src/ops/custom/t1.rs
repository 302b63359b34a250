//! A tuning problem in the T1 format, which Kernel Tuner and KTT read, as the text of a `[[custom]]` group.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value as Json;
use toml::Value as Toml;

use crate::{Context, Error, Result, support::files};

const AXES: [&str; 3] = ["problem_size_x", "problem_size_y", "problem_size_z"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Problem {
    configuration_space: Space,
    kernel_specification: Kernel,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Space {
    tuning_parameters: Vec<Tunable>,
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tunable {
    name: String,
    /// A list, or Python that gives one.
    values: Toml,
    default: Option<Toml>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Condition {
    expression: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Kernel {
    language: String,
    kernel_name: String,
    kernel_file: PathBuf,
    #[serde(default)]
    compiler_options: Vec<String>,
    local_size: Extents,
    global_size: Option<Extents>,
    global_size_type: Option<String>,
    /// Kernel Tuner's, which then decide the grid.
    problem_size: Option<Json>,
    grid_div_x: Option<Vec<Json>>,
    grid_div_y: Option<Vec<Json>>,
    grid_div_z: Option<Vec<Json>>,
    shared_memory: Option<Json>,
    #[serde(default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Extents {
    x: Json,
    y: Option<Json>,
    z: Option<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Argument {
    name: Option<String>,
    r#type: String,
    memory_type: String,
    size: Option<Json>,
    access_type: Option<String>,
    fill_type: Option<String>,
    fill_value: Option<Toml>,
    /// Kernel Tuner's. `Constant` copies the argument to the symbol of its name as well.
    mem_type: Option<String>,
    /// Kernel Tuner's mark of an output.
    output: Option<Json>,
}

pub(crate) fn is_t1(path: &Path) -> bool {
    let start = if path.is_file() { files::head(path) } else { String::new() };
    ["\"ConfigurationSpace\"", "\"KernelSpecification\""].iter().any(|key| start.contains(key))
}

/// The group for a profile in a folder, and what its user should know.
pub(crate) fn group(path: &Path, folder: &Path) -> Result<(String, Vec<String>)> {
    let name = path.display();
    let problem: Problem = serde_json::from_str(&files::read_text(path)?)
        .or_input(format_args!("{name} is no valid T1 file"))?;
    let mut notes =
        vec!["the kernel is its own reference until you write a plain one, and takes only this size".into()];
    let text = problem.group(path, folder, &mut notes).map_err(|error| error.at(&name))?;
    Ok((text, notes.into_iter().map(|note| format!("{name}: {note}")).collect()))
}

impl Problem {
    fn group(&self, path: &Path, folder: &Path, notes: &mut Vec<String>) -> Result<String> {
        let (Space { tuning_parameters: tunables, conditions }, kernel) =
            (&self.configuration_space, &self.kernel_specification);
        if !kernel.language.eq_ignore_ascii_case("cuda") {
            return Err(Error::input(format!(
                "its kernel is in {}, and only CUDA can be packed",
                kernel.language
            )));
        }
        let sizes = kernel.sizes()?;
        let dimensions = Toml::from(AXES[..sizes.len()].to_vec());
        let (entry, block) = (Toml::from(&*kernel.kernel_name), self.extents(&kernel.local_size));
        let launch =
            [("entry", entry), ("grid", self.grid(&block, sizes.len())?.into()), ("block", block.into())];
        let shared =
            kernel.shared_memory.as_ref().map(|bytes| self.expression(bytes)).filter(|bytes| bytes != "0");
        let launch = launch.into_iter().chain(shared.map(|bytes| ("shared_bytes", bytes.into())));
        let launch = Vec::from_iter(launch.map(|(key, value)| format!("{key} = {value}")));

        let name =
            kernel.kernel_name.split('<').next().and_then(|name| name.rsplit(':').next()).unwrap_or_default();
        let mut lines = vec![
            "[[custom]]".into(),
            format!("name = {}", Toml::from(name.trim())),
            format!("source = {}", Toml::from(find(&kernel.kernel_file, path, folder)?)),
            format!("dimensions = {dimensions}"),
            "# Where the source takes its sizes as arguments, give those a `value`, drop `compiled` and list more shapes.".into(),
            format!("compiled = {dimensions}"),
            format!("shapes = [{sizes:?}]"),
        ];
        let (folders, flags): (Vec<_>, Vec<_>) =
            kernel.compiler_options.iter().partition(|one| one.starts_with("-I"));
        let folders = folders
            .iter()
            .map(|one| Ok(Toml::from(find(Path::new(one[2..].trim()), path, folder)?).to_string()));
        lines.extend(list("include", folders.collect::<Result<_>>()?));
        lines.extend(list("flags", flags.iter().map(|one| Toml::from(one.as_str()).to_string()).collect()));
        lines.extend(launch.iter().cloned());
        lines.extend(list(
            "restrictions",
            conditions
                .iter()
                .map(|one| Toml::from(self.expression(&one.expression.as_str().into())).to_string())
                .collect(),
        ));
        lines.extend(list("arguments", self.arguments(notes)?));
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some(one) = tunables.iter().find(|one| !is_name(&one.name)) {
            return Err(Error::input(format!("the tunable {:?} cannot be a macro's name", one.name)));
        }
        lines.push("\n[custom.tunables]".into());
        lines.extend(tunables.iter().map(|one| format!("{} = {}", one.name, one.values)));
        lines.extend(["\n[custom.reference]".into()].into_iter().chain(launch));
        lines.extend(
            tunables
                .iter()
                .filter_map(|one| Some(format!("tunables.{} = {}", one.name, one.default.as_ref()?))),
        );
        Ok(lines.join("\n") + "\n")
    }

    /// In a profile's terms. Kernel Tuner lets a size take the `max` or the `min` of a tunable's values.
    fn expression(&self, value: &Json) -> String {
        let mut text = value.as_str().map_or(value.to_string(), String::from);
        for (index, axis) in AXES.iter().enumerate() {
            text = text.replace(&format!("ProblemSize[{index}]"), axis);
        }
        for Tunable { name, values, .. } in &self.configuration_space.tuning_parameters {
            let values = values.as_str().map_or(values.to_string(), String::from);
            for function in ["max", "min"] {
                text = text.replace(&format!("{function}({name})"), &format!("{function}({values})"));
            }
        }
        text
    }

    fn extents(&self, Extents { x, y, z }: &Extents) -> Vec<String> {
        [Some(x), y.as_ref(), z.as_ref()]
            .map(|extent| extent.map_or("1".into(), |one| whole(self.expression(one))))
            .to_vec()
    }

    fn grid(&self, block: &[String], rank: usize) -> Result<Vec<String>> {
        let kernel = &self.kernel_specification;
        if kernel.problem_size.is_some() {
            let divisors = [&kernel.grid_div_x, &kernel.grid_div_y, &kernel.grid_div_z];
            let blocks = |axis: usize| {
                let own =
                    Vec::from_iter(divisors[axis].iter().flatten().map(|one| factor(self.expression(one))));
                format!(
                    "ceil_div({}, {})",
                    AXES[axis],
                    if own.is_empty() { block[axis].clone() } else { own.join(" * ") }
                )
            };
            return Ok((0..rank).map(blocks).collect());
        }
        match (kernel.global_size.as_ref().map(|size| self.extents(size)), kernel.global_size_type.as_deref())
        {
            (Some(blocks), Some("CUDA" | "Vulkan")) => Ok(blocks),
            (Some(threads), Some("OpenCL")) => {
                Ok(threads.iter().zip(block).map(|(all, each)| format!("ceil_div({all}, {each})")).collect())
            }
            _ => Err(Error::input(
                "it needs a `ProblemSize`, or a `GlobalSize` with a `GlobalSizeType` to say whether that counts blocks or threads",
            )),
        }
    }

    fn arguments(&self, notes: &mut Vec<String>) -> Result<Vec<String>> {
        let all = &self.kernel_specification.arguments;
        let (is_any_written, mut lines) = (all.iter().any(|one| one.written().is_some()), Vec::new());
        for (index, one) in all.iter().enumerate() {
            let name = one.name.clone().unwrap_or(format!("argument_{index}"));
            let refuse = |cause: &str| Error::input(format!("`{name}` {cause}"));
            let (dtype, lanes) = one
                .element()
                .ok_or_else(|| refuse(&format!("has the type {}, which is not read", one.r#type)))?;
            let line = |name: &str, rest: String| {
                format!("{{ name = {}, type = \"{dtype}\", {rest} }}", Toml::from(name))
            };
            let data = one
                .fill_value
                .as_ref()
                .filter(|_| one.fill_type.as_deref().is_none_or(|fill| fill == "Constant"));
            if let Some(fill) = one.fill_type.as_deref().filter(|fill| !["Constant", "Random"].contains(fill))
            {
                notes.push(format!("`{name}` is filled by {fill} there, and is random here; give it `data`"));
            }
            let memory = |access: &str| {
                let size = self.expression(one.size.as_ref().ok_or_else(|| refuse("has no `Size`"))?);
                let length =
                    Toml::from(if lanes == 1 { size } else { format!("{lanes} * {}", factor(size)) });
                let data = data
                    .filter(|_| access != "out")
                    .map(|value| format!(", data = {value}"))
                    .unwrap_or_default();
                Ok::<_, Error>(format!("access = \"{access}\", length = {length}{data}"))
            };
            match (one.memory_type.as_str(), &one.fill_value) {
                ("Scalar", Some(Toml::String(text))) if lanes == 1 => {
                    lines.push(line(
                        &name,
                        format!("value = {}", Toml::from(self.expression(&text.as_str().into()))),
                    ));
                }
                ("Scalar", Some(value)) if lanes == 1 => {
                    lines.push(line(
                        &name,
                        format!("{} = {value}", if dtype.starts_with('f') { "data" } else { "value" }),
                    ));
                }
                ("Vector", _) if one.mem_type.as_deref() == Some("Constant") => {
                    lines.extend([
                        line(&format!("{name}_buffer"), memory("in")?),
                        line(&name, memory("constant")?),
                    ]);
                }
                ("Vector", _) => {
                    let is_input = is_any_written || one.access_type.is_some();
                    lines.push(line(
                        &name,
                        memory(one.written().unwrap_or(if is_input { "in" } else { "inout" }))?,
                    ));
                }
                ("Symbol", _) => lines.push(line(&name, memory("constant")?)),
                _ => {
                    return Err(refuse(
                        "is none of a `Vector`, a `Symbol`, and one `Scalar` with a `FillValue`",
                    ));
                }
            }
        }
        Ok(lines)
    }
}

impl Kernel {
    /// Without a `ProblemSize` there is one problem, which counts as a size of 1.
    fn sizes(&self) -> Result<Vec<u64>> {
        let sizes = match &self.problem_size {
            Some(Json::Array(sizes)) => sizes.iter().map(Json::as_u64).collect(),
            size => size.as_ref().map_or(Some(1), Json::as_u64).map(|size| vec![size]),
        };
        let sizes = sizes.filter(|sizes: &Vec<_>| (1..=AXES.len()).contains(&sizes.len()));
        sizes.ok_or_else(|| Error::input("`ProblemSize` must be up to three whole numbers"))
    }
}

/// A file or a folder that a T1 file names, by its path from the profile's folder. Kernel Tuner looks in the same places.
fn find(named: &Path, t1: &Path, folder: &Path) -> Result<String> {
    let t1 = std::path::absolute(t1).or_input("its folder")?;
    let places = t1.ancestors().skip(1).take(2).map(|folder| folder.join(named));
    let found = places.chain(std::path::absolute(named)).find(|path| path.exists());
    let found = found.ok_or_else(|| Error::input(format!("there is no {} beside it", named.display())))?;
    let relative = pathdiff::diff_paths(&found, folder).unwrap_or(found);
    Ok(if relative.as_os_str().is_empty() { ".".into() } else { relative.display().to_string() })
}

impl Argument {
    /// The type, and how many of it make one element.
    fn element(&self) -> Option<(String, u32)> {
        for (prefix, own) in [("half", "f16"), ("float", "f32"), ("double", "f64"), ("bool", "u8")] {
            if let Some(lanes) = self.r#type.strip_prefix(prefix) {
                let lanes =
                    if lanes.is_empty() { 1 } else { lanes.parse().ok().filter(|&lanes| lanes <= 16)? };
                return Some((own.into(), lanes));
            }
        }
        let (sign, bits) = self.r#type.split_once("int")?;
        let is_known = ["", "u"].contains(&sign) && ["", "8", "16", "32", "64"].contains(&bits);
        is_known.then_some(())?;
        Some((
            format!("{}{}", if sign == "u" { 'u' } else { 's' }, if bits.is_empty() { "32" } else { bits }),
            1,
        ))
    }

    /// Its `access`, if the file says that it is written.
    fn written(&self) -> Option<&'static str> {
        let is_marked = self.output.as_ref().is_some_and(|mark| *mark == 1 || *mark == true);
        match self.access_type.as_deref() {
            Some("WriteOnly") => Some("out"),
            access => (is_marked || access == Some("ReadWrite")).then_some("inout"),
        }
    }
}

/// The tuners drop the fraction of a quotient.
fn whole(text: String) -> String {
    if text.replace("//", "").contains('/') { format!("int({text})") } else { text }
}

/// An expression that can stand in a product.
fn factor(text: String) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || c == '_') { text } else { format!("({text})") }
}

/// With an item on each line.
fn list(key: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("{key} = [\n    {},\n]", items.join(",\n    ")))
}
