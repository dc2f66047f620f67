//! What we add beside the pod: the config, the way to the metrics, and the alerts.

use serde_json::{Value, json};

use super::{draft::Draft, tree::as_text};
use crate::text_file;

const ALERTS: &str = include_str!("../../deploy/alerts.yaml");
pub const EMPTY_CONFIG: &str = "version: 1\n";
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const NAMESPACE: &str = "{{ .Release.Namespace }}";
const RELEASE_NAME: &str = "{{ .Release.Name }}";
const KINDS: [&str; 9] = [
    "ConfigMap",
    "Secret",
    "Service",
    "ServiceMonitor",
    "PrometheusRule",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
];
/// Of the ConfigMaps in which Helm fills in a variable. Release 0.2.0 made the last.
const ENDINGS: [&str; 4] = ["", "-aws-region", "-discovery-tags", "-autoscaler-version"];
const OPENING: (&str, &str) = ("{{", "{{`{{`}}");

impl Draft<'_> {
    pub(super) fn add_objects(&mut self) -> Result<(), String> {
        let config = untemplated(self.choices.config.as_deref().unwrap_or(EMPTY_CONFIG));
        self.add_object("v1", "ConfigMap", &self.name.clone(), json!({"data": {"config.yaml": config}}));
        // A trial's figures would be added to the live ones.
        if !self.choices.is_trial {
            self.add_metrics();
            self.add_alerts()?;
        }
        Ok(())
    }

    /// `fields` may have `metadata` of their own.
    pub(super) fn add_object(&mut self, api_version: &str, kind: &str, name: &str, mut fields: Value) {
        (fields["apiVersion"], fields["kind"]) = (json!(api_version), json!(kind));
        fields["metadata"]["name"] = json!(name);
        if fields["metadata"]["namespace"].is_null() && !kind.starts_with("Cluster") {
            fields["metadata"]["namespace"] = json!(NAMESPACE);
        }
        self.objects.push(fields);
    }

    /// The chart's own Service has room for one port.
    fn add_metrics(&mut self) {
        let (release, name) = (self.release, self.name.clone());
        let labels = json!({NAME_LABEL: "asg-provider", INSTANCE_LABEL: RELEASE_NAME});
        let pods_name = "{{ include `cluster-autoscaler.name` . }}";
        let mut service = json!({
            "metadata": {"labels": labels},
            "spec": {
                "clusterIP": "None",
                // The pod is not ready while AWS cannot be read, which is when the metrics matter most.
                "publishNotReadyAddresses": true,
                "selector": {NAME_LABEL: pods_name, INSTANCE_LABEL: RELEASE_NAME},
                "ports": [{"name": "http", "port": self.port()}],
            },
        });
        let is_annotated = |pointer: &str| !release.get(pointer)["prometheus.io/scrape"].is_null();
        if is_annotated("/podAnnotations") || is_annotated("/service/annotations") {
            service["metadata"]["annotations"] =
                json!({"prometheus.io/scrape": "true", "prometheus.io/port": self.port().to_string()});
        }
        self.add_object("v1", "Service", &name, service);

        if release.get("/serviceMonitor/enabled") == true {
            // As Helm merges the release's selector into the chart's.
            let mut selected_by = json!({"release": "prometheus-operator"});
            for (key, value) in release.entries("/serviceMonitor/selector") {
                selected_by[key] = as_text(value).into();
            }
            selected_by.as_object_mut().into_iter().for_each(|labels| labels.retain(|_, value| !value.is_null()));
            let interval = release.text("/serviceMonitor/interval").unwrap_or_else(|| "10s".to_owned());
            let mut endpoint = json!({"port": "http", "interval": interval});
            // They often add the label that tells clusters apart.
            for key in ["relabelings", "metricRelabelings"] {
                let rules = release.list(&format!("/serviceMonitor/{key}")).iter().cloned();
                let (filters, others): (Vec<Value>, Vec<Value>) = rules.partition(keeps_only_matches);
                if !filters.is_empty() {
                    self.remarks.push(format!(
                        "the keep rules of serviceMonitor.{key} are left out of our ServiceMonitor, \
                        since they could drop all of our metrics"
                    ));
                }
                if !others.is_empty() {
                    endpoint[key] = others.into();
                }
            }
            let monitor = json!({
                "metadata": {"namespace": self.monitoring_namespace("/serviceMonitor/namespace"), "labels": selected_by},
                "spec": {
                    "jobLabel": NAME_LABEL,
                    "selector": {"matchLabels": labels},
                    "namespaceSelector": {"matchNames": [NAMESPACE]},
                    "endpoints": [endpoint],
                },
            });
            self.add_object("monitoring.coreos.com/v1", "ServiceMonitor", &name, monitor);
        }
    }

    fn add_alerts(&mut self) -> Result<(), String> {
        if self.release.get("/prometheusRule/enabled") == true {
            let labels: Value = self
                .release
                .entries("/prometheusRule/additionalLabels")
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            let rule = json!({
                "metadata": {"namespace": self.monitoring_namespace("/prometheusRule/namespace"), "labels": labels},
                "spec": text_file::from_yaml::<Value>(&untemplated(ALERTS))?,
            });
            self.add_object("monitoring.coreos.com/v1", "PrometheusRule", &self.name.clone(), rule);
        }
        Ok(())
    }

    fn monitoring_namespace(&self, pointer: &str) -> Option<String> {
        if self.release.get(pointer).is_null() { Some("monitoring".to_owned()) } else { self.release.text(pointer) }
    }
}

/// Text that comes out of Helm's `tpl` as it went in.
fn untemplated(text: &str) -> String {
    text.replace(OPENING.0, OPENING.1)
}

pub fn as_written(untemplated: &str) -> String {
    untemplated.replace(OPENING.1, OPENING.0)
}

/// `name` is that of the objects which we add.
pub fn is_ours(object: &Value, name: &str) -> bool {
    let own = object["metadata"]["name"].as_str().unwrap_or_default();
    let ending = own.trim_start_matches(NAMESPACE).trim_start_matches('-').strip_prefix(name);
    !name.is_empty()
        && ending.is_some_and(|ending| ENDINGS.contains(&ending))
        && KINDS.iter().any(|kind| object["kind"] == *kind)
}

fn keeps_only_matches(relabeling: &Value) -> bool {
    relabeling["action"].as_str().is_some_and(|action| action.to_ascii_lowercase().starts_with("keep"))
}
