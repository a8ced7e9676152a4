{{/* Names and labels that several objects share. */}}

{{/* A StatefulSet with a name past 52 characters cannot label its pods. */}}
{{- define "lookalike.name" -}}
{{- $name := ternary .Release.Name (printf "%s-lookalike" .Release.Name) (contains "lookalike" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "lookalike.headless" -}}
{{ include "lookalike.name" . }}-headless
{{- end -}}

{{- define "lookalike.keys" -}}
{{- .Values.auth.existingSecret | default (printf "%s-keys" (include "lookalike.name" .)) -}}
{{- end -}}

{{- define "lookalike.selector" -}}
app.kubernetes.io/name: lookalike
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "lookalike.labels" -}}
{{ include "lookalike.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* It ends with the labels, so that an object can add its own. */}}
{{- define "lookalike.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "lookalike.labels" . | nindent 2 }}
{{- end -}}

{{/* The groups of like pods: the single node, or each shard's replicas and then the encoders. */}}
{{- define "lookalike.sets" -}}
{{- $cluster := .Values.cluster }}
{{- $name := include "lookalike.name" . }}
{{- $shards := int $cluster.shards }}
{{- $encoders := int $cluster.encoders.count }}
{{- $sets := list }}
{{- if not $cluster.store }}
  {{- $sets = list (dict "name" $name "role" "single" "replicas" 1 "stores" true "encodes" true) }}
{{- else }}
  {{- $name = $name | trunc 41 | trimSuffix "-" }}
  {{- range until $shards }}
    {{- $role := printf "shard-%d" . }}
    {{- $sets = append $sets (dict "name" (printf "%s-%s" $name $role) "role" $role "replicas" $cluster.replicas "shard" (printf "%d/%d" . $shards) "stores" true "encodes" (eq $encoders 0)) }}
  {{- end }}
  {{- if $encoders }}
    {{- $sets = append $sets (dict "name" (printf "%s-encoder" $name) "role" "encoder" "replicas" $encoders "shard" (printf "none/%d" $shards) "stores" false "encodes" true) }}
  {{- end }}
{{- end }}
{{- /*
OrderedReady replaces a pod only while the others are ready. A single pod has no others, and Parallel
lets an upgrade mend it when it is not ready. Kubernetes refuses a change of policy, so a StatefulSet
that exists keeps its own.
*/}}
{{- range $sets }}
  {{- $wanted := ternary (dig "podManagementPolicy" "OrderedReady" $cluster) "Parallel" (ne $cluster.store "") }}
  {{- $running := lookup "apps/v1" "StatefulSet" $.Release.Namespace .name }}
  {{- $_ := set . "policy" (dig "spec" "podManagementPolicy" $wanted $running) }}
{{- end }}
{{- toJson $sets }}
{{- end -}}
