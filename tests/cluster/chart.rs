//! What the chart renders, and the rights that it gives.

use serde_json::json;

use crate::support::*;

const NAME: &str = "csi-projector-controller";

#[test]
#[ignore = "needs the cluster"]
fn the_exclusions_join_each_term_of_the_users_affinity() {
    let zone = |name| json!({"key": "zone", "operator": "In", "values": [name]});
    let required = |terms| json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let by_name = json!([{"key": "metadata.name", "operator": "In", "values": ["n"]}]);
    let given = json!({"podAffinity": {}, "nodeAffinity": required(json!([{"matchExpressions": [zone("a")]}, {"matchFields": by_name}]))});
    let excluded =
        json!({"eks.amazonaws.com/compute-type": [], "node.kubernetes.io/instance-type": [], "liqo.io/type": []});
    let values = json!({"affinity": given, "excludedNodes": excluded}).to_string();
    let args = ["run", "helm", "template", "charts/csi-projector", "-s", "templates/daemonset.yaml", "--values", "-"];
    let documents = csi_projector::manifest::parse(&command("hack/cluster", &args, &values).unwrap()).unwrap();

    let real = json!({"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]});
    let terms = json!([{"matchExpressions": [zone("a"), real]}, {"matchFields": by_name, "matchExpressions": [real]}]);
    assert_eq!(
        csi_projector::manifest::to_json(&documents[0])["spec"]["template"]["spec"]["affinity"],
        json!({"podAffinity": {}, "nodeAffinity": required(terms)})
    );
}

#[test]
#[ignore = "needs the cluster"]
fn the_controller_can_edit_no_content_and_the_chart_gives_the_same_text_each_time() {
    let account = format!("--as=system:serviceaccount:csi-projector:{NAME}");
    let may =
        |verb, what: &str| try_kubectl(&["auth", "can-i", verb, what, "-n", "csi-projector", &account], "").is_ok();
    assert!(may("patch", &format!("secrets/{NAME}")));
    for (verb, what) in [
        ("patch", "secrets/other"),
        ("update", "configmaps"),
        ("patch", "pods"),
        ("update", "leases/other"),
        ("patch", "mutatingwebhookconfigurations/other"),
    ] {
        assert!(!may(verb, what), "{verb} {what}");
    }
    let text = || cluster(&["run", "helm", "template", "charts/csi-projector"]);
    assert!(text() == text() && !text().contains("caBundle:"));
}

#[test]
#[ignore = "needs the cluster"]
fn what_needs_a_later_kubernetes_is_used_only_there() {
    let render = |version, values| {
        let args = ["run", "helm", "template", "charts/csi-projector", "--kube-version", version, "--set", values];
        command("hack/cluster", &args, "")
    };
    assert!(render("1.35.9", "nodeAccess.impersonate=true").unwrap_err().contains("needs Kubernetes 1.36"));
    assert!(render("v1.36.0-eks-1", "nodeAccess.impersonate=true").unwrap().contains("--impersonate-node"));
    let hides_tokens =
        |version| render(version, "log.level=info").unwrap().contains("serviceAccountTokenInSecrets: true");
    assert_eq!(["1.34.3", "1.35.0"].map(hides_tokens), [false, true]);
}

#[test]
#[ignore = "needs the cluster"]
fn the_controller_may_read_content_only_where_it_relays_or_records_and_a_network_policy_is_on_offer() {
    let render = |values: &str| {
        command("hack/cluster", &["run", "helm", "template", "charts/csi-projector", "--set", values], "")
    };
    let relays = |values: &str| {
        ["configmaps, secrets", "tokenreviews", "--relay"].map(|it| render(values).unwrap().contains(it))
    };
    assert_eq!(relays("log.level=info"), [true; 3]);
    for values in ["nodeAccess.controller=false", "nodeAccess.kubeconfig=/a", "controller.enabled=false"] {
        assert_eq!(relays(&format!("{values},controller.rollouts=false")), [false; 3], "{values}");
    }
    assert!(render("controller.networkPolicy.enabled=true").unwrap_err().contains("webhooksFrom must list"));
    let text = render(
        "controller.networkPolicy.enabled=true,controller.networkPolicy.webhooksFrom[0].ipBlock.cidr=10.0.0.0/28",
    );
    let policy = text.as_ref().unwrap().split("---").find(|it| it.contains("kind: NetworkPolicy")).unwrap();
    let stored =
        try_kubectl(&["create", "--dry-run=server", "-o", "jsonpath={..ingress[*].ports[*].port}", "-f", "-"], policy);
    assert_eq!(stored.unwrap(), "10250 9810");
}
