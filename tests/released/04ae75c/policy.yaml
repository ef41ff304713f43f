apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig:
  - name: RemovePodsViolatingNodeTaints
    args: {}
  plugins:
    deschedule:
      enabled:
      - RemovePodsViolatingNodeTaints
