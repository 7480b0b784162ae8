apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tiphys-guard-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [argoproj.io]
        apiVersions: [v1alpha1]
        resources: [workflows]
        operations: [CREATE, UPDATE]
  matchConditions:
    # Change this if the controller runs in another namespace.
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:tiphys:tiphys-controller'
  validations:
    # A retry clears the phase.
    - message: only the controller may set status.phase
      reason: Forbidden
      expression: >-
        object.?status.?phase.orValue('') == '' ||
        oldObject != null && object.status.phase == oldObject.?status.?phase.orValue('')
    - message: only the controller may set status.synchronization
      reason: Forbidden
      expression: >-
        !object.?status.?synchronization.hasValue() ||
        oldObject != null && object.?status.?synchronization == oldObject.?status.?synchronization
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tiphys-guard-status
spec:
  policyName: tiphys-guard-status
  validationActions: [Deny]
