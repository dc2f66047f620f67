//! The files that were given: the release's own values in them, and an answer in the same form.

use serde_json::{Value, json};

use super::{
    Options,
    edit::edit,
    manifest::{self, Manifest},
    moved::{self, Earlier},
    tree::{self, at, at_mut, lay_over},
};

/// Ours begin so, as does the one in `deploy/`.
const OVERLAY_HEADINGS: [&str; 3] =
    ["# Values for asg-provider", "# Values for a trial", "# Values for upstream's cluster-autoscaler chart that add"];
/// Ours have to be in these lists, and Helm replaces a list whole.
const OUR_LISTS: [&str; 2] = ["initContainers", "extraObjects"];
const CHART: &str = "cluster-autoscaler";
const MAX_DEPTH: usize = 3;

pub struct File {
    pub name: String,
    pub text: String,
}

pub struct Input<'a> {
    options: &'a Options,
    /// In the order in which Helm merges them.
    layers: Vec<Layer<'a>>,
    /// To the chart's part of an umbrella chart's values.
    path: Vec<String>,
    /// The chart's part of all layers, with nothing of ours.
    pub values: Value,
    pub earlier: Option<Earlier>,
    pub remarks: Vec<String>,
}

struct Layer<'a> {
    file: &'a File,
    manifest: Option<Manifest>,
    /// As they are in the file, and with nothing of ours.
    values: Value,
    own: Value,
}

impl<'a> Input<'a> {
    pub fn read(files: &'a [File], options: &'a Options) -> Result<Self, String> {
        let read = |file: &'a File| Layer::read(file).map_err(|cause| format!("{}: {cause}", file.name));
        let mut layers: Vec<Layer<'_>> = files.iter().map(read).collect::<Result<_, _>>()?;
        // An object's own values beat those that it takes from files.
        layers.sort_by_key(|layer| layer.manifest.is_some());
        if layers.iter().filter(|layer| layer.manifest.is_some()).count() > 1 {
            return Err("give one HelmRelease or Application, with any patches applied".into());
        }
        let path = match &options.subchart {
            Some(path) => path.split('.').map(str::to_owned).collect(),
            None => chart_in(&merged(&layers, |layer| &layer.values)?)?,
        };
        let mut earlier = None;
        for layer in &mut layers {
            let is_overlay = layer.is_overlay();
            if !at(&layer.own, &path).is_null() {
                earlier = moved::take_ours(at_mut(&mut layer.own, &path), is_overlay).or(earlier);
            }
        }
        let values = at(&merged(&layers, |layer| &layer.own)?, &path).clone();
        let unseen =
            layers.last().and_then(|layer| layer.manifest.as_ref()?.other_sources()).filter(|_| layers.len() == 1);
        let remarks = unseen.map(|key| format!("give the values in {key} with --values too, or the render may fail"));
        Ok(Self { options, layers, path, values, earlier, remarks: Vec::from_iter(remarks) })
    }

    /// An umbrella chart's alias takes the place of the chart's name.
    pub fn chart_name(&self) -> &str {
        self.path.last().map_or(CHART, String::as_str)
    }

    pub fn is_an_umbrella(&self) -> bool {
        !self.path.is_empty()
    }

    pub fn release_name(&self) -> Option<String> {
        self.manifest()?.release_name()
    }

    /// Whether the answer is a file of its own, to be passed after the release's.
    pub fn answers_with_an_overlay(&self) -> bool {
        self.manifest().is_none() && (!self.options.in_place || self.layers.last().is_some_and(Layer::is_overlay))
    }

    /// The file that `--in-place` rewrites.
    pub fn target(&self) -> Option<&str> {
        self.layers.last().map(|layer| layer.file.name.as_str())
    }

    /// What makes the answer anew, once it has been saved where the manual says.
    pub fn command(&self) -> String {
        let name_of =
            |layer: &Layer<'_>| if layer.file.name == "-" { "values.yaml".to_owned() } else { layer.file.name.clone() };
        let mut names: Vec<String> = self.layers.iter().map(name_of).collect();
        if self.answers_with_an_overlay() && !self.layers.last().is_some_and(Layer::is_overlay) {
            names.push(if self.options.is_trial { "trial.yaml" } else { "overlay.yaml" }.to_owned());
        }
        let mut words = vec!["asg-provider helm-values".to_owned()];
        words.extend(names.iter().map(|name| format!("--values={}", shlex::try_quote(name).unwrap_or_default())));
        words.extend(self.options.subchart.iter().map(|path| format!("--subchart={path}")));
        words.push(if self.options.is_trial { "--trial" } else { "--in-place" }.to_owned());
        words.join(" ")
    }

    pub fn with_ours(&self, ours: Value, remarks: &mut Vec<String>) -> Result<String, String> {
        remarks.extend(self.on_hidden_lists());
        if self.answers_with_an_overlay() {
            return self.overlay(ours);
        }
        self.check_that_no_list_is_hidden()?;
        let mut values = self.layers.last().map(|layer| layer.own.clone()).unwrap_or_default();
        let trial = self.manifest().filter(|_| self.options.is_trial);
        trial.map_or(Ok(()), |manifest| manifest.set_parameters(&mut values))?;
        lay_over(at_mut(&mut values, &self.path), ours);
        match trial {
            Some(manifest) => manifest.as_a_trial(values),
            None => self.last_file_with(values, remarks),
        }
    }

    /// The hook cannot check this: Helm has dropped the earlier lists before any template runs.
    fn on_hidden_lists(&self) -> Option<String> {
        let (last, others) = self.layers.split_last().filter(|_| !self.options.is_trial)?;
        let lists = OUR_LISTS.join(" and ");
        if self.answers_with_an_overlay() {
            Some(format!("the overlay hides later edits of your {lists}, so make it anew after one"))
        } else {
            let last = &last.file.name;
            (!others.is_empty()).then(|| format!("{last} hides the {lists} of earlier files, so add any there"))
        }
    }

    /// A copy in the last file would hide each later edit of the original, and might publish a Secret.
    fn check_that_no_list_is_hidden(&self) -> Result<(), String> {
        let Some((last, others)) = self.layers.split_last().filter(|_| !self.options.is_trial) else { return Ok(()) };
        for key in OUR_LISTS {
            let has_it = |layer: &&Layer<'_>| !tree::list(&at(&layer.own, &self.path)[key]).is_empty();
            if let Some(other) = others.iter().rfind(has_it).filter(|_| at(&last.values, &self.path)[key].is_null()) {
                let (other, last) = (&other.file.name, &last.file.name);
                return Err(format!(
                    "{other} has {key}, which ours in {last} would hide, since Helm replaces a list whole; \
                    move that list to {last}, or add the sidecar to {other}"
                ));
            }
        }
        Ok(())
    }

    pub fn without_ours(&self, remarks: &mut Vec<String>) -> Result<String, String> {
        let has_ours = |layer: &&Layer<'_>| {
            at(&layer.own, &self.path)["initContainers"] != at(&layer.values, &self.path)["initContainers"]
        };
        if let Some(other) = self.layers.iter().rev().skip(1).find(has_ours) {
            return Err(format!("{} has the sidecar too; remove it from each file by itself", other.file.name));
        }
        let last = self.layers.last().filter(|layer| layer.own != layer.values && !layer.is_overlay());
        let last = last.ok_or("the last of them must have asg-provider in it; an overlay only has to be left out")?;
        let mut values = last.own.clone();
        // Helm has not seen an earlier file's entries so far, and going back must not install them.
        for key in OUR_LISTS.into_iter().filter(|key| !tree::list(&self.values[key]).is_empty()) {
            if !at(&last.values, &self.path)[key].is_null() && at(&values, &self.path)[key].is_null() {
                *at_mut(at_mut(&mut values, &self.path), &[key]) = json!([]);
            }
        }
        self.last_file_with(values, remarks)
    }

    fn last_file_with(&self, values: Value, remarks: &mut Vec<String>) -> Result<String, String> {
        match self.layers.last() {
            Some(Layer { manifest: Some(manifest), .. }) => manifest.with_values(values, remarks),
            Some(layer) => edit(&layer.file.text, &layer.values, &values, remarks),
            None => tree::to_yaml(&values),
        }
    }

    fn overlay(&self, ours: Value) -> Result<String, String> {
        let mut part = json!({});
        for layer in &self.layers {
            let (given, own) = (at(&layer.values, &self.path), at(&layer.own, &self.path));
            if layer.is_overlay() {
                // What was added to it by hand.
                lay_over(&mut part, own.clone());
            } else {
                moved::undo_in_an_overlay(given, own, &self.values, &mut part);
            }
        }
        lay_over(&mut part, ours);
        let mut whole = Value::Null;
        *at_mut(&mut whole, &self.path) = part;
        let purpose = if self.options.is_trial {
            "a trial of asg-provider, as a release of its own"
        } else {
            "asg-provider as a sidecar"
        };
        Ok(format!(
            "# Values for {purpose}. Pass this file after your own values.\n\
            # It takes the place of your initContainers and extraObjects, so make it anew when you change those:\n\
            # {}\n{}",
            self.command().replace(char::is_control, " "),
            tree::to_yaml(&whole)?
        ))
    }

    fn manifest(&self) -> Option<&Manifest> {
        self.layers.last()?.manifest.as_ref()
    }
}

impl<'a> Layer<'a> {
    fn read(file: &'a File) -> Result<Self, String> {
        let manifest = Manifest::parse(&file.text)?;
        let mut values = json!({});
        let documents = match &manifest {
            Some(manifest) => vec![manifest.values()?],
            None => manifest::objects_in(&file.text)?,
        };
        for document in documents {
            match document {
                Value::Null => {}
                Value::Object(_) => lay_over(&mut values, document),
                _ => return Err("values must be a map of keys".into()),
            }
        }
        let mut own = values.clone();
        // The heading of `helm get values` reads as a key.
        tree::remove(&mut own, &["USER-SUPPLIED VALUES"]);
        Ok(Self { file, manifest, values, own })
    }

    fn is_overlay(&self) -> bool {
        OVERLAY_HEADINGS.iter().any(|heading| self.file.text.starts_with(heading))
    }
}

fn merged<'a>(layers: &'a [Layer<'_>], values_of: impl Fn(&'a Layer<'_>) -> &'a Value) -> Result<Value, String> {
    let mut all = json!({});
    for layer in layers {
        lay_over(&mut all, values_of(layer).clone());
        layer.manifest.as_ref().map_or(Ok(()), |manifest| manifest.set_parameters(&mut all))?;
    }
    Ok(all)
}

/// The one place where the values look like the chart's. With none, they are taken as they are.
fn chart_in(values: &Value) -> Result<Vec<String>, String> {
    let mut places = vec![Vec::<String>::new()];
    for _ in 0..=MAX_DEPTH {
        let is_the_charts = |path: &&Vec<String>| {
            let part = at(values, path);
            let has_its_keys =
                ["autoDiscovery", "autoscalingGroups", moved::KEY].iter().any(|key| !part[key].is_null());
            has_its_keys || (part.is_object() && path.last().is_some_and(|key| key == CHART))
        };
        match places.iter().filter(is_the_charts).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok((*only).clone()),
            several => {
                let names: Vec<String> = several.iter().map(|path| path.join(".")).collect();
                return Err(format!(
                    "{} all look like the chart's values; name one with --subchart",
                    names.join(" and ")
                ));
            }
        }
        let inner = |path: &Vec<String>| {
            let keys = at(values, path).as_object().into_iter().flatten().filter(|(key, _)| *key != "global");
            keys.map(|(key, _)| [path.clone(), vec![key.clone()]].concat()).collect::<Vec<_>>()
        };
        places = places.iter().flat_map(inner).collect();
    }
    Ok(Vec::new())
}
