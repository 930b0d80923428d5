//! An SELinux label from the chart's values. Run by `hack/test --vm`.

use crate::{
    support::*,
    vm::{host_path, is_enforcing, label, one_edit_reaches_both_nodes},
};

#[test]
#[ignore = "needs the VM"]
fn a_configured_label_is_used_only_where_there_is_selinux() {
    let space = Namespace::granted("configured-label");
    let configured = "unconfined_u:object_r:container_file_t:s0";
    let _reinstall = Reinstall;
    install(&["--set", &format!("seLinuxContext={configured}")]);
    let [_, on_vm] = one_edit_reaches_both_nodes(&space);
    if is_enforcing() {
        assert_eq!(label(&host_path(&on_vm)), configured);
    }
}
