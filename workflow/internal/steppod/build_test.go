package steppod

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func parse[T any](t testing.TB, text string) *T {
	t.Helper()
	v := new(T)
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", "  ")), v); err != nil {
		t.Fatal(err)
	}
	return v
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.4000s", what, diff)
	}
}

// scope has the variable x, and "absent" with no value.
type scope struct{ tmpl.Vars }

func (s scope) Lookup(name string) (string, tmpl.State) {
	if name == "absent" {
		return "", tmpl.Absent
	}
	return s.Vars.Lookup(name)
}

func request(t testing.TB, spec, template string) *Request {
	t.Helper()
	wf := &workflow.Workflow{Spec: *parse[workflow.Spec](t, spec)}
	wf.Name, wf.Namespace, wf.UID = "wf", "ns", "uid"
	return &Request{
		Workflow: wf,
		Node:     &workflow.Node{ID: "wf-1", Name: "wf.a"},
		Name:     "wf-a-1",
		Template: parse[workflow.Template](t, template),
		Scope:    scope{tmpl.Vars{"x": "7"}},
		Executor: Executor{Image: "exec:dev", PullPolicy: corev1.PullNever},
	}
}

// build also checks that Build leaves its request as it was.
func build(t *testing.T, r *Request) *corev1.Pod {
	t.Helper()
	wf, template := r.Workflow.DeepCopy(), r.Template.DeepCopy()
	pod, err := Build(r)
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(wf, r.Workflow) || !reflect.DeepEqual(template, r.Template) {
		t.Error("Build changed its request")
	}
	return pod
}

// withoutArgosEnvironment leaves out of a pod what every container of a step is given.
func withoutArgosEnvironment(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	spec := &pod.Spec
	spec.Volumes = without(spec.Volumes, func(v corev1.Volume) bool { return v.Name == argoVolume })
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Env = without(c.Env, func(v corev1.EnvVar) bool { return strings.HasPrefix(v.Name, "ARGO_") })
			c.VolumeMounts = without(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == argoVolume })
		}
	}
	return pod
}

func without[T any](list []T, unwanted func(T) bool) []T {
	return append([]T(nil), slices.DeleteFunc(list, unwanted)...)
}

const plain = "container: {image: i}"

func TestUserMetadataCannotOverrideOurs(t *testing.T) {
	r := request(t, `podMetadata: {labels: {a: spec, b: spec, workflows.argoproj.io/completed: "true", workflows.argoproj.io/on-exit: "true"}}`,
		plain+"\n"+`metadata: {labels: {b: "{{x}}"}, annotations: {c: d, tiphys.io/report: "true", tiphys.io/run: other}}`)
	r.Workflow.Labels = map[string]string{workflow.LabelInstanceID: "blue", "unrelated": "label"}
	r.Workflow.Annotations = map[string]string{workflow.AnnotationRun: "run"}
	same(t, "metadata", build(t, r).ObjectMeta, parse[corev1.Pod](t, `
metadata:
	name: wf-a-1
	namespace: ns
	finalizers: [workflows.argoproj.io/status]
	ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: uid, controller: true, blockOwnerDeletion: true}]
	labels:
		a: spec
		b: "7"
		workflows.argoproj.io/workflow: wf
		workflows.argoproj.io/completed: "false"
		workflows.argoproj.io/controller-instanceid: blue
		tiphys.io/workflow-uid: uid
	annotations:
		c: d
		workflows.argoproj.io/node-id: wf-1
		workflows.argoproj.io/node-name: wf.a
		kubectl.kubernetes.io/default-container: main
		tiphys.io/run: run`).ObjectMeta)

	r.OnExit = true
	same(t, "on-exit label", build(t, r).Labels[workflow.LabelOnExit], "true")
}

const workflowSettings = `
serviceAccountName: wf
automountServiceAccountToken: false
schedulerName: wf
nodeSelector: {wf: "{{x}}"}
tolerations: [{key: wf}]
affinity: {podAffinity: {}}
securityContext: {fsGroup: 1}
resourceClaims: [{name: wf}]
hostAliases: [{ip: 192.0.2.1}]
imagePullSecrets: [{name: pull}]
hostNetwork: true
dnsPolicy: None
dnsConfig: {searches: [wf]}
`

func TestPodSpec(t *testing.T) {
	const main = "\ncontainers: [{name: main, image: i}]"
	for name, tc := range map[string]struct {
		spec, template, want string
		adjust               func(*Request)
	}{
		"a plain step is one container": {
			template: `container: {name: other, image: i, args: ["{{x}}"]}`,
			want:     `containers: [{name: main, image: i, args: ["7"]}]`,
		},
		"the workflow's settings apply": {
			spec:     workflowSettings + "podPriorityClassName: wf\npodResources: {limits: {cpu: 1}}",
			template: plain,
			want:     strings.Replace(workflowSettings, "{{x}}", "7", 1) + "priorityClassName: wf\nresources: {limits: {cpu: 1}}" + main,
		},
		"the template's settings replace them, but host aliases add up": {
			spec: strings.Replace(workflowSettings, "{{x}}", "{{absent}}", 1) + "podPriorityClassName: wf\npodResources: {limits: {cpu: 1}}",
			template: `{container: {image: i}, serviceAccountName: t, automountServiceAccountToken: true, schedulerName: t,
				nodeSelector: {t: t}, tolerations: [{key: t}], affinity: {podAntiAffinity: {}}, securityContext: {runAsUser: 2},
				resourceClaims: [{name: t}], hostAliases: [{ip: 192.0.2.2}], priorityClassName: t, podResources: {limits: {memory: 1Gi}}}`,
			want: `{containers: [{name: main, image: i}], serviceAccountName: t, automountServiceAccountToken: true, schedulerName: t,
				nodeSelector: {t: t}, tolerations: [{key: t}], affinity: {podAntiAffinity: {}}, securityContext: {runAsUser: 2},
				resourceClaims: [{name: t}], hostAliases: [{ip: 192.0.2.1}, {ip: 192.0.2.2}], priorityClassName: t, resources: {limits: {memory: 1Gi}},
				imagePullSecrets: [{name: pull}], hostNetwork: true, dnsPolicy: None, dnsConfig: {searches: [wf]}}`,
		},
		"the enclosing template's placement ranks in between": {
			spec:     "{nodeSelector: {a: wf}, tolerations: [{key: wf}]}",
			template: plain + "\ntolerations: [{key: t}]",
			adjust: func(r *Request) {
				r.Boundary = parse[workflow.Template](t, "{nodeSelector: {a: dag}, tolerations: [{key: dag}]}")
			},
			want: "nodeSelector: {a: dag}\ntolerations: [{key: t}]" + main,
		},
		"only mounted volumes are attached, the template's first": {
			spec: `volumes: [{name: unused, secret: {secretName: "{{absent}}"}}, {name: a, emptyDir: {}}, {name: "b{{x}}", secret: {secretName: "s{{x}}"}}]`,
			template: `
volumes: [{name: a, configMap: {name: t}}]
container: {image: i, volumeMounts: [{name: a, mountPath: /a}, {name: a, mountPath: /b}]}
initContainers: [{name: prepare, mirrorVolumeMounts: true, volumeMounts: [{name: b7, mountPath: /b}]}]`,
			want: `
volumes: [{name: b7, secret: {secretName: s7}}, {name: a, configMap: {name: t}}]
containers: [{name: main, image: i, volumeMounts: [{name: a, mountPath: /a}, {name: a, mountPath: /b}]}]
initContainers: [{name: prepare, volumeMounts: [{name: b7, mountPath: /b}, {name: a, mountPath: /a}]}]`,
		},
		"the template's deadline stands if it is sooner": {
			template: plain + "\nactiveDeadlineSeconds: '{{x}}'",
			adjust:   func(r *Request) { r.Remaining = time.Minute },
			want:     "activeDeadlineSeconds: 7" + main,
		},
		"the workflow's deadline is rounded up and outranks a patch": {
			template: plain + "\npodSpecPatch: 'activeDeadlineSeconds: 60'",
			adjust:   func(r *Request) { r.Remaining = 2001 * time.Millisecond },
			want:     "activeDeadlineSeconds: 3" + main,
		},
		"a far deadline is the longest that a pod may have": {
			template: plain,
			adjust:   func(r *Request) { r.Remaining = 9_000_000_000 * time.Second },
			want:     "activeDeadlineSeconds: 2147483647" + main,
		},
		"avoided hosts are ruled out in every term": {
			template: plain + `
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}, {}]}}}`,
			adjust: func(r *Request) { r.AvoidHosts = []string{"h"} },
			want: `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
				{matchExpressions: [{key: a, operator: Exists}, &h {key: kubernetes.io/hostname, operator: NotIn, values: [h]}]},
				{matchExpressions: [*h]}]}}}` + main,
		},
		"the template's patch follows the workflow's": {
			spec:     `podSpecPatch: "containers: [{name: main, resources: {limits: {cpu: 1, memory: 1Gi}}}]"`,
			template: plain + "\n" + `podSpecPatch: '{"restartPolicy":"Always","containers":[{"name":"main","resources":{"limits":{"cpu":{{x}}}}}]}'`,
			want:     "containers: [{name: main, image: i, resources: {limits: {cpu: 7, memory: 1Gi}}}]",
		},
		"a patch adds none of Argo's containers": {
			template: plain + "\n" + `podSpecPatch: "{initContainers: [{name: init}], containers: [{name: wait}, {name: supervisor}]}"`,
			want:     main,
		},
		"a patch may mount a declared volume and supply a missing one": {
			spec: "volumes: [{name: b, emptyDir: {}}]",
			template: `
container: {image: i, volumeMounts: [{name: a, mountPath: /a}]}
podSpecPatch: "{volumes: [{name: a, emptyDir: {}}], containers: [{name: main, volumeMounts: [{name: b, mountPath: /b}]}]}"`,
			want: `
volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]
containers: [{name: main, image: i, volumeMounts: [{name: b, mountPath: /b}, {name: a, mountPath: /a}]}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := request(t, tc.spec, tc.template)
			if tc.adjust != nil {
				tc.adjust(r)
			}
			want := parse[corev1.PodSpec](t, tc.want)
			want.RestartPolicy, want.ShareProcessNamespace = corev1.RestartPolicyNever, new(true)
			same(t, "spec", &withoutArgosEnvironment(build(t, r)).Spec, want)
		})
	}
}

func TestBuildErrorsNameTheCause(t *testing.T) {
	for want, template := range map[string]string{
		"nothing that runs in a pod":    "suspend: {}",
		`volume "v" is mounted`:         "container: {volumeMounts: [{name: v}]}",
		"container: args[0]":            `container: {args: ["{{absent}}"]}`,
		`activeDeadlineSeconds: "soon"`: plain + "\nactiveDeadlineSeconds: soon",
		`"init" is reserved`:            plain + "\ninitContainers: [{name: init}]",
		"podSpecPatch: yaml":            plain + "\npodSpecPatch: '{'",
		"podSpecPatch: want a map":      plain + "\npodSpecPatch: text",
		"PodSpec.hostNetwork":           plain + "\npodSpecPatch: 'hostNetwork: 3'",
		"an entry has no name":          plain + "\npodSpecPatch: 'containers: [{image: x}]'",
		`removes the container "main"`:  plain + "\npodSpecPatch: 'containers: [{name: main, $patch: delete}]'",
		"a script's source":             "container: {env: [{name: BIG, value: " + strings.Repeat("x", 128<<10) + "}]}",
		"a pod can carry 1024 KiB":      `script: {source: "` + noise(2<<20) + `"}`,
	} {
		if _, err := Build(request(t, "", template)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}

	_, err := Build(request(t, "", `script: {source: "{{absent}}"}`))
	if absent := new(tmpl.AbsentError); !errors.As(err, &absent) {
		t.Errorf("error %v does not wrap the absent variable", err)
	}
}

func TestBuildDoesNotWriteIntoSpareCapacity(t *testing.T) {
	r := request(t, "volumes: [{name: v}]", "script: {command: [sh], args: [-e], source: x, volumeMounts: [{name: v}]}")
	script := r.Template.Script
	script.Args, script.VolumeMounts = slices.Grow(script.Args, 1), slices.Grow(script.VolumeMounts, 1)
	build(t, r)
	if script.Args[:2][1] != "" || script.VolumeMounts[:2][1].Name != "" {
		t.Error("pods built from one template would share their additions")
	}
}

func BenchmarkBuild(b *testing.B) {
	r := request(b, "", `container: {image: i, command: [echo], args: ["{{x}}"]}`)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Build(r); err != nil {
			b.Fatal(err)
		}
	}
}
