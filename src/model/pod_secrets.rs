//! Whether a container can see a Secret, and so whether what it prints may quote one.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Pod, pod::Container};

/// What a volume may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Secrecy {
    NoSecret,
    Secret,
    /// Whatever its containers write there.
    Writable,
}

/// For `env` and `envFrom`. A manifest may have anything in their place.
pub(super) fn names_a_secret<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let list = Value::deserialize(deserializer)?;
    let mut entries = list.as_array().into_iter().flatten();
    // The last takes what an init container has written, which is mostly a secret.
    let ways = ["/secretRef", "/valueFrom/secretKeyRef", "/valueFrom/fileKeyRef"];
    Ok(entries.any(|entry| ways.iter().any(|way| entry.pointer(way).is_some_and(Value::is_object))))
}

/// Whether the YAML may have a map with the key `secret`. It is not parsed, since every event of every pod comes here.
pub(super) fn may_name_a_secret(yaml: &str) -> bool {
    yaml.split("secret").skip(1).any(|rest| rest.trim_start_matches(['"', '\'']).trim_start().starts_with(':'))
}

impl Pod {
    /// A service account token does not count, since nearly every container has one. Messages leave tokens out.
    pub fn sees_a_secret(&self, container: &str, driver: &str) -> bool {
        let Some(own) = self.container(container).filter(|_| !self.spec.host_pid) else { return true };
        let share = |one: &Container, other: &Container| {
            let is_shared = |name: &&str| other.volume_mounts.iter().any(|mount| mount.name == *name);
            let mut shared = one.volume_mounts.iter().map(|mount| mount.name.as_str()).filter(is_shared);
            self.spec.share_process_namespace || shared.any(|name| self.secrecy(name, driver) == Secrecy::Writable)
        };
        let is_given_one = |each: &Container| {
            each.has_secret_env
                || each.has_secret_env_from
                || each.volume_mounts.iter().any(|mount| self.secrecy(&mount.name, driver) == Secrecy::Secret)
        };
        let mut others: Vec<_> = self.containers().collect();
        let mut reached = vec![own];
        while let Some(one) = reached.pop() {
            if is_given_one(one) {
                return true;
            }
            reached.extend(others.extract_if(.., |other| share(one, other)));
        }
        false
    }

    fn secrecy(&self, name: &str, driver: &str) -> Secrecy {
        let find = |name: &str| self.spec.volumes.iter().find(|volume| volume.name == name);
        match find(name) {
            Some(volume) if volume.driver.is_empty() => volume.secrecy,
            Some(volume) if volume.driver == driver => {
                let taken = volume.from.as_deref().and_then(find).map(|built_in| built_in.secrecy);
                taken.filter(|secrecy| *secrecy == Secrecy::Secret).unwrap_or(volume.secrecy)
            }
            // Other drivers' inline volumes are mostly for secrets.
            _ => Secrecy::Secret,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sees(app: Value, volume: Value, more: Value) -> bool {
        let [mut app, mut volume, mut spec] = [app, volume, more];
        app["name"] = json!("app");
        app["volumeMounts"] = json!([{"name": "v"}]);
        volume["name"] = json!("v");
        let other = json!({"name": "other", "volumeMounts": [{"name": "v"}, {"name": "db"}]});
        spec["containers"] = json!([app]);
        spec["initContainers"] = json!([other]);
        spec["volumes"] = json!([volume, {"name": "db", "secret": {"secretName": "db"}}, {"name": "map", "configMap": {"name": "a"}}]);
        serde_json::from_value::<Pod>(json!({"spec": spec})).unwrap().sees_a_secret("app", "ours")
    }

    #[test]
    fn a_secret_is_seen_by_any_way_into_the_container_and_not_for_being_in_the_pod() {
        let ours = |attributes| json!({"csi": {"driver": "ours", "volumeAttributes": attributes}});
        let projected = |source| json!({"projected": {"sources": [{"configMap": {"name": "a"}}, source]}});
        let plain = json!({"configMap": {"name": "secret"}});
        for (volume, wanted) in [
            (plain.clone(), false),
            (json!({"secret": {"secretName": "a"}}), true),
            (projected(json!({"secret": {"name": "a"}})), true),
            (projected(json!({"podCertificate": {}})), true),
            (projected(json!({"serviceAccountToken": {"path": "token"}})), false),
            (json!({"hostPath": {"path": "/"}}), true),
            (json!({"emptyDir": {}}), true),
            (json!({"csi": {"driver": "secrets-store.csi.k8s.io"}}), true),
            (ours(json!({"secret": "a"})), true),
            (ours(json!({"from": " db"})), true),
            (ours(json!({"from": "map", "reload": "http: {basicAuth: {secret: a}}"})), false),
            (ours(json!({"sources": r#"[{"template": {"inputs": {"a": {"secret" : {}}}}}]"#})), true),
            (ours(json!({"sources": "- configMap: {name: no-secret}"})), false),
        ] {
            assert_eq!(sees(json!({}), volume.clone(), json!({})), wanted, "{volume}");
        }
        for (app, more, wanted) in [
            (json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a"}}}]}), json!({}), true),
            (json!({"envFrom": [{"secretRef": {"name": "a"}}]}), json!({}), true),
            (json!({"envFrom": [{"configMapRef": {"name": "a"}}], "env": "${PLACEHOLDER}"}), json!({}), false),
            (json!({"env": [{"name": "A", "valueFrom": {"fileKeyRef": {"key": "a"}}}]}), json!({}), true),
            (json!({}), json!({"shareProcessNamespace": true}), true),
            (json!({}), json!({"hostPID": true}), true),
        ] {
            assert_eq!(sees(app.clone(), plain.clone(), more.clone()), wanted, "{app} {more}");
        }
    }

    #[test]
    fn a_secret_is_followed_through_every_container_that_can_pass_it_on() {
        let mounts =
            |name, volumes: [&str; 2]| json!({"name": name, "volumeMounts": volumes.map(|it| json!({"name": it}))});
        let volumes =
            json!([{"name": "db", "secret": {}}, {"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
        let spec = json!({
            "initContainers": [mounts("fetch", ["db", "a"]), mounts("render", ["a", "b"])],
            "containers": [mounts("app", ["b", "b"])], "volumes": volumes,
        });
        assert!(serde_json::from_value::<Pod>(json!({"spec": spec})).unwrap().sees_a_secret("app", "ours"));
    }
}
