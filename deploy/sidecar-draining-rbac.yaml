# What --drain-nodes needs beyond the sidecar overlay's rules. `asg-provider helm-values --drain-nodes` adds them by itself.
# In the two places marked EDIT, name the autoscaler's ServiceAccount. If that is not in kube-system, change that too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: asg-provider-draining }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch] }
  - { apiGroups: [""], resources: [pods], verbs: [list, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [list] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: asg-provider-draining }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: asg-provider-draining }
subjects:
  - { kind: ServiceAccount, namespace: kube-system, name: cluster-autoscaler } # EDIT
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: asg-provider-draining, namespace: kube-system }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [asg-provider-drain], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: asg-provider-draining, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: asg-provider-draining }
subjects:
  - { kind: ServiceAccount, namespace: kube-system, name: cluster-autoscaler } # EDIT
