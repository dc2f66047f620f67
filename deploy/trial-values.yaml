# Values for a second autoscaler beside the live one. Pass this file last, and
# give the sidecar --dry-run. docs/migration.md has the steps.

extraArgs:
  leader-elect-resource-name: cluster-autoscaler-trial
  status-config-map-name: cluster-autoscaler-trial-status
  # Or it would clear the marks that the live autoscaler puts on unneeded nodes.
  scale-down-enabled: false

rbac:
  # The live autoscaler's account is used, since the IAM role trusts it.
  serviceAccount:
    create: false
  additionalRules:
    - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler-trial], verbs: [get, update] }
    - { apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-trial-status], verbs: [get, update, delete] }
    - { apiGroups: [""], resources: [configmaps], resourceNames: [asg-provider-learned], verbs: [get] }
