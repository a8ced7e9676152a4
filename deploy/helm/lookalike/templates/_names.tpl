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
