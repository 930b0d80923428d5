//! The right to read an object: as a question to the API server, and as advice in errors.

use serde_json::{Value, json};

use super::{Kind, Query};

impl Query {
    /// As the `resourceAttributes` of an access review.
    pub fn access(&self, verb: &str) -> Value {
        json!({"verb": verb, "version": "v1", "resource": self.kind.plural(), "namespace": self.namespace, "name": self.name()})
    }

    /// As the `spec` of a SubjectAccessReview.
    pub fn access_of(&self, namespace: &str, account: &str, verb: &str) -> Value {
        json!({
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
            "resourceAttributes": self.access(verb),
        })
    }

    /// How to let an account in `namespace` read it.
    pub fn access_advice(&self, namespace: &str, account: &str, has_node_access: bool) -> String {
        let grant = format!("Grant it with: {}", self.grant_command(namespace, account));
        match self.volume_advice(namespace).filter(|_| has_node_access) {
            Some(volume) => format!("{volume}, or else the account needs a grant. {grant}"),
            None => grant,
        }
    }

    /// The commands that allow an account exactly this query. Every name in them must have passed Kubernetes' rules.
    fn grant_command(&self, namespace: &str, account: &str) -> String {
        let resource = self.kind.plural();
        let (kubectl, kind) = match &self.namespace {
            Some(namespace) => (format!("kubectl -n {namespace}"), "role"),
            None => ("kubectl".into(), "clusterrole"),
        };
        let suffix = self.name().map(|name| format!(":{name}")).unwrap_or_default();
        let only = self.name().map(|name| format!(" --resource-name={name}")).unwrap_or_default();
        let role = format!("{namespace}:{account}:{resource}{suffix}");
        format!(
            "{kubectl} create {kind} {role} --verb=get,list,watch --resource={resource}{only} && \
             {kubectl} create {kind}binding {role} --{kind}={role} --serviceaccount={namespace}:{account}"
        )
    }

    /// The object's name, if a built-in volume of a pod in `namespace` could name it.
    pub fn local_name(&self, namespace: &str) -> Option<&str> {
        let is_data = matches!(self.kind, Kind::ConfigMap | Kind::Secret);
        self.name().filter(|_| is_data && self.namespace.as_deref() == Some(namespace))
    }

    /// How to have it read as the node, if it can be.
    fn volume_advice(&self, namespace: &str) -> Option<String> {
        let name = self.local_name(namespace)?;
        let field = if self.kind == Kind::Secret { "secretName" } else { "name" };
        Some(format!("Give the pod a volume with `{}: {{{field}: {name}}}`, which nothing has to mount", self.kind))
    }
}
