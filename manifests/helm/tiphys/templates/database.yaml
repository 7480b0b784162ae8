{{- if include "tiphys.database" . }}
{{ include "tiphys.served" (list . "tiphys-archive" "tiphys-archive") }}
---
{{ include "tiphys.rbac" (list . "Role" "tiphys-archive-connect") }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [tiphys-archive], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:tiphys-archive:https"], verbs: [get, delete]}
---
# The subject of that binding tells `tiphys` where the controller is.
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-archive-find") }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [tiphys-archive], verbs: [get]}
---
{{ include "tiphys.binding" (list . "ClusterRole" "tiphys-archive-find" "system:authenticated") }}
---
# The user and the password of each database.
{{ include "tiphys.rbac" (list . "Role" "tiphys-database") }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
{{ include "tiphys.binding" (list . "Role" "tiphys-database") }}
{{- end }}
