apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../chart  # only the CRD
  - rbac.yaml
configMapGenerator:
  - name: descheduler
    namespace: kube-system
    files: [policy.yaml]
    # The policy is reloaded in place, so a change need not restart the pods.
    options: {disableNameSuffixHash: true}
