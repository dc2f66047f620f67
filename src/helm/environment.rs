//! Gives the sidecar the variables and mounts that the chart gives to the autoscaler alone.

use serde_json::{Value, json};

use super::{
    draft::{Draft, push},
    flags::CONFIG_DIRECTORY,
    tree::{self, as_text},
};

/// The variable, its value in the chart, and its key in the chart's Secret.
const KEYS: [(&str, &str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "awsAccessKeyID", "AwsAccessKeyId"),
    ("AWS_SECRET_ACCESS_KEY", "awsSecretAccessKey", "AwsSecretAccessKey"),
];
/// The kubelet fills in another variable after this, and only in a value that is written out.
pub const REFERENCE: &str = "$(";

/// Each key of our Secret, and the template for its value.
type Secrets = Vec<(String, String)>;

impl Draft<'_> {
    pub(super) fn set_environment(&mut self) {
        tree::extract(&mut self.sidecar, &["env"], |variable| variable["name"] == "AWS_REGION");
        let secrets = [self.carry_region_and_keys(), self.carry_plain_variables()].concat();
        self.add_secret(secrets);
        self.carry_references();
        self.carry_mounts();
        if self.choices.is_first && self.may_use_the_nodes_role() {
            self.remarks.push(
                "your values name no IAM role and no keys. If the autoscaler has neither IRSA nor Pod Identity, it uses \
                    its node's role, and the sidecar reaches that only by IMDSv2: before you switch, raise the metadata \
                    hop limit of those nodes to 2, or set hostNetwork: true"
                    .into(),
            );
        }
    }

    /// The built-in provider falls back to IMDSv1, which the Rust SDK lacks.
    fn may_use_the_nodes_role(&self) -> bool {
        let release = self.release;
        let given = ["/rbac/serviceAccount/annotations", "/extraEnv", "/extraEnvSecrets", "/extraEnvConfigMaps"];
        let given = given.map(|pointer| release.get(pointer).to_string()).concat();
        let signs =
            ["role-arn", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID", "AWS_CONTAINER_CREDENTIALS", "AWS_SHARED_CREDENTIALS"];
        !(signs.iter().any(|sign| given.contains(sign))
            || ["/awsAccessKeyID", "/envFromSecret"].iter().any(|pointer| release.text(pointer).is_some())
            || release.get("/hostNetwork") == true)
    }

    fn carry_region_and_keys(&mut self) -> Secrets {
        let release = self.release;
        // The chart passes keys on only beside a region.
        let Some(region) = release.text("/awsRegion") else {
            if release.get("/extraEnv/AWS_REGION").is_null() {
                self.remarks.push(
                    "awsRegion is not set, so the region must come from IRSA, Pod Identity or the node's metadata"
                        .into(),
                );
            }
            return Secrets::new();
        };
        if region.contains("{{") {
            self.set_from_helm("AWS_REGION", "{{ tpl .Values.awsRegion . }}");
        } else {
            push(&mut self.sidecar, "env", json!({"name": "AWS_REGION", "value": region}));
        }
        let keys: Vec<_> =
            KEYS.into_iter().filter(|(_, value, _)| release.text(&format!("/{value}")).is_some()).collect();
        let theirs = release.text("/secretKeyRefNameOverride");
        for (variable, _, key) in &keys {
            self.refer(variable, "secretKeyRef", &theirs.clone().unwrap_or_else(|| self.name.clone()), key);
        }
        let templates = keys.iter().map(|(_, value, key)| ((*key).to_owned(), format!(".Values.{value}")));
        templates.filter(|_| theirs.is_none()).collect()
    }

    fn carry_plain_variables(&mut self) -> Secrets {
        let (release, mut secrets) = (self.release, Secrets::new());
        for (name, value) in release.entries("/extraEnv").filter_map(|(name, value)| Some((name, as_text(value)?))) {
            if value.contains(REFERENCE) {
                push(&mut self.sidecar, "env", json!({"name": name, "value": value}));
            } else {
                self.refer(name, "secretKeyRef", &self.name.clone(), name);
                secrets.push((name.clone(), format!("(get (default (dict) .Values.extraEnv) `{name}` | toString)")));
            }
        }
        secrets
    }

    /// Helm fills it in, so our values hold no key and need not know the name of the chart's own Secret.
    fn add_secret(&mut self, secrets: Secrets) {
        if !secrets.is_empty() {
            let data: Value =
                secrets.into_iter().map(|(key, value)| (key, format!("{{{{ b64enc {value} }}}}"))).collect();
            self.add_object("v1", "Secret", &self.name.clone(), json!({"data": data}));
        }
    }

    fn carry_references(&mut self) {
        let release = self.release;
        for (pointer, kind) in [("/extraEnvConfigMaps", "configMapKeyRef"), ("/extraEnvSecrets", "secretKeyRef")] {
            for (name, source) in release.entries(pointer) {
                let object = as_text(&source["name"]).unwrap_or_else(|| release.full_name());
                self.refer(name, kind, &object, &as_text(&source["key"]).unwrap_or_default());
            }
        }
        let whole = [("/envFromSecret", "secretRef"), ("/envFromConfigMap", "configMapRef")];
        let whole: Vec<Value> = whole
            .into_iter()
            .filter_map(|(pointer, kind)| Some(json!({kind: {"name": release.text(pointer)?}})))
            .collect();
        if !whole.is_empty() {
            self.sidecar["envFrom"] = whole.into();
        }
    }

    /// They hold the cloud config, credentials and certificate authorities.
    fn carry_mounts(&mut self) {
        let release = self.release;
        let secrets = release.entries("/extraVolumeSecrets");
        let secrets =
            secrets.map(|(name, secret)| json!({"name": name, "mountPath": secret["mountPath"], "readOnly": true}));
        for mount in secrets.chain(release.list("/extraVolumeMounts").iter().cloned()) {
            push(&mut self.sidecar, "volumeMounts", mount);
        }
        push(
            &mut self.sidecar,
            "volumeMounts",
            json!({"name": "asg-provider-config", "mountPath": CONFIG_DIRECTORY, "readOnly": true}),
        );
        self.append("extraVolumes", json!({"name": "asg-provider-config", "configMap": {"name": self.name}}));
    }

    /// The chart fills in templates in `extraObjects`, and not in `initContainers`.
    pub(super) fn set_from_helm(&mut self, variable: &str, template: &str) {
        let name = format!("{}-{}", self.name, variable.to_ascii_lowercase().replace('_', "-"));
        self.add_object("v1", "ConfigMap", &name, json!({"data": {"value": template}}));
        self.refer(variable, "configMapKeyRef", &name, "value");
    }

    fn refer(&mut self, variable: &str, kind: &str, object: &str, key: &str) {
        push(&mut self.sidecar, "env", json!({"name": variable, "valueFrom": {kind: {"name": object, "key": key}}}));
    }
}
