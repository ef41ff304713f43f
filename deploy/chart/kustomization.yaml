# Lends the chart's CRD to ../kustomize, which may not read single files outside its own directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/deschedulingpolicies.yaml
