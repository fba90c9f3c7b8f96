{{/*
The sets of workers, one for each model, as a JSON list. Each has the `model` and `worker` values
that apply to it, and the component labels of the pods that serve schedulers and of their other ranks.
*/}}
{{- define "reprise.pools" -}}
{{- $pools := list (dict "component" "worker" "rankComponent" "rank" "model" .Values.model "worker" .Values.worker) }}
{{- range $key, $extra := .Values.extraModels }}
{{- $shared := mergeOverwrite (deepCopy $.Values.model) (dict "servedName" "" "aliases" list "adapters" list "drafter" "" "activations" "bf16") }}
{{- $model := mergeOverwrite $shared $extra.model }}
{{- $worker := mergeOverwrite (deepCopy $.Values.worker) ($extra.worker | default dict) }}
{{- $component := printf "model-%s" $key }}
{{- /* Controllers add to a name, and then use it as a label, which has 63 characters. */}}
{{- if gt (add (len (include "reprise.name" $)) (len $component)) 46 }}
{{- fail (printf "extraModels.%s: shorten this key or the name of the release" $key) }}
{{- end }}
{{- $pools = append $pools (dict "component" $component "rankComponent" (printf "%s-rank" $component) "model" $model "worker" $worker) }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* Takes a worker's values. Every GPU that it reserves is one rank. */}}
{{- define "reprise.parallelArgs" -}}
{{- if and (gt (int .hosts) 1) (gt (int .gpus) 1) }}
{{- fail "each pod of a worker that spans hosts is one rank: set worker.gpus to 1" }}
{{- end }}
{{- $ranks := max .hosts .gpus }}
{{- $slices := int .slices | default (max 4 $ranks) }}
{{- if lt $slices $ranks }}
{{- fail (printf "worker.slices is %d, which is too few for a worker of %d ranks" $slices $ranks) }}
{{- end -}}
- --tp={{ $ranks }}
- --slices={{ $slices }}
{{- end }}

{{/* Takes (list QUANTITY GIB), and gives their sum. The schema allows no other suffixes. */}}
{{- define "reprise.addGib" -}}
{{- $quantity := toString (first .) }}
{{- $suffix := regexFind "[A-Za-z]*$" $quantity }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $bytes := mulf (trimSuffix $suffix $quantity) (get $units $suffix) }}
{{- addf (divf $bytes 1048576) (mulf (last .) 1024) | ceil | int }}Mi
{{- end }}

{{/* Takes (list VALUES HOST_GIB): a worker's values, and the pod's cache in host memory. */}}
{{- define "reprise.workerResources" -}}
{{- $resources := merge (deepCopy (first .).resources) (dict "requests" dict "limits" dict) }}
{{- with (first .).gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end }}
{{- with $cache := last . }}
{{- $request := $resources.requests.memory | default $resources.limits.memory | default 0 }}
{{- $_ := set $resources.requests "memory" (include "reprise.addGib" (list $request $cache)) }}
{{- with $resources.limits.memory }}
{{- $_ := set $resources.limits "memory" (include "reprise.addGib" (list . $cache)) }}
{{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}
