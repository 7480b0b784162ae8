package controlplane_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/utils/ptr"
)

func TestInformersFollowSelectors(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a", "b", "unlabelled"} {
		pod := newPod(name)
		if name != "unlabelled" {
			pod.Labels = map[string]string{"watched": "true"}
		}
		f.create(pod)
	}
	factory := informers.NewSharedInformerFactoryWithOptions(f.client, 0, informers.WithNamespace(f.namespace),
		informers.WithTweakListOptions(func(o *metav1.ListOptions) {
			o.LabelSelector, o.FieldSelector = "watched=true", "status.phase=Pending,spec.nodeName="
		}))
	store := factory.Core().V1().Pods().Informer().GetStore()
	factory.Start(f.ctx.Done())
	t.Cleanup(factory.Shutdown)
	f.eventually("both pods are cached", func() bool { return len(store.List()) == 2 })

	_, err := f.patch("a", `{"spec":{"nodeName":"local"}}`)
	f.check(err)
	f.eventually("the scheduled pod leaves the cache", func() bool { return slices.Equal(store.ListKeys(), []string{f.namespace + "/b"}) })

	if _, err := f.pods.List(f.ctx, metav1.ListOptions{FieldSelector: "spec.unknown=1"}); !apierrors.IsBadRequest(err) {
		t.Errorf("unknown field selector: %v, want BadRequest", err)
	}
}

func TestMetadataInformersFollowLabelSelectors(t *testing.T) {
	f := newFixture(t)
	create := func(name, watched string) {
		meta, opts := metav1.ObjectMeta{Name: name, Labels: map[string]string{"watched": watched}}, metav1.CreateOptions{}
		f.create(&corev1.Pod{ObjectMeta: meta, Spec: newPod(name).Spec})
		_, err := f.client.CoreV1().Secrets(f.namespace).Create(f.ctx, &corev1.Secret{ObjectMeta: meta}, opts)
		f.check(err)
		_, err = f.client.CoreV1().ConfigMaps(f.namespace).Create(f.ctx, &corev1.ConfigMap{ObjectMeta: meta}, opts)
		f.check(err)
		_, err = f.client.PolicyV1().PodDisruptionBudgets(f.namespace).Create(f.ctx, &policyv1.PodDisruptionBudget{ObjectMeta: meta}, opts)
		f.check(err)
	}
	create("a", "true")
	create("b", "false")
	client, core := metadata.NewForConfigOrDie(shared.Config()), corev1.SchemeGroupVersion
	factory := metadatainformer.NewFilteredSharedInformerFactory(client, 0, f.namespace, func(o *metav1.ListOptions) { o.LabelSelector = "watched=true" })
	t.Cleanup(factory.Shutdown)
	for _, resource := range []schema.GroupVersionResource{
		core.WithResource("pods"), core.WithResource("secrets"), core.WithResource("configmaps"),
		policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
	} {
		store, objects := factory.ForResource(resource).Informer().GetStore(), client.Resource(resource).Namespace(f.namespace)
		holdsOnly := func(name string) func() bool {
			return func() bool { return slices.Equal(store.ListKeys(), []string{f.namespace + "/" + name}) }
		}
		factory.Start(f.ctx.Done())
		f.eventually(resource.Resource+" are listed", holdsOnly("a"))
		f.check(objects.Delete(f.ctx, "a", metav1.DeleteOptions{}))
		_, err := objects.Patch(f.ctx, "b", types.MergePatchType, []byte(`{"metadata":{"labels":{"watched":"true"}}}`), metav1.PatchOptions{})
		f.check(err)
		f.eventually(resource.Resource+" are watched", holdsOnly("b"))
	}
}

func TestListsCanBeStreamed(t *testing.T) {
	f := newFixture(t)
	f.createWorkflow("a")
	stream, err := f.workflows.Watch(f.ctx, metav1.ListOptions{
		SendInitialEvents: ptr.To(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
	})
	f.check(err)
	defer stream.Stop()
	for _, want := range []watch.EventType{watch.Added, watch.Bookmark} {
		if event := <-stream.ResultChan(); event.Type != want {
			t.Fatalf("got %v, want %s", event, want)
		}
	}
}

func TestBothFormsOfDiscoveryListEveryKind(t *testing.T) {
	f := newFixture(t)
	for _, legacy := range []bool{false, true} {
		client := discovery.NewDiscoveryClientForConfigOrDie(shared.Config())
		client.UseLegacyDiscovery = legacy
		lists, err := client.ServerPreferredResources()
		f.check(err)
		var names []string
		for _, list := range lists {
			for _, resource := range list.APIResources {
				names = append(names, resource.Name)
			}
		}
		slices.Sort(names)
		const want = "clusterrolebindings clusterroles clusterworkflowtemplates configmaps cronworkflows customresourcedefinitions " +
			"events leases namespaces persistentvolumeclaims poddisruptionbudgets pods rolebindings roles secrets " +
			"selfsubjectaccessreviews selfsubjectreviews serviceaccounts subjectaccessreviews tokenreviews workflows workflowtemplates"
		for name := range strings.FieldsSeq(want) {
			if !slices.Contains(names, name) {
				t.Errorf("legacy = %t: %s is not among %s", legacy, name, names)
			}
		}
	}
	info, err := f.client.Discovery().ServerVersion()
	f.check(err)
	if v, err := version.ParseSemantic(info.GitVersion); err != nil || v.Major() != 1 {
		t.Errorf("version %q: %v", info.GitVersion, err)
	}
}

func TestWorkflowsKeepUnknownFieldsAndHaveEtcdsSizeLimit(t *testing.T) {
	f := newFixture(t)
	f.createWorkflow("a")
	setNote := func(note string) error {
		_, err := f.workflows.Patch(f.ctx, "a", types.MergePatchType, []byte(`{"status":{"note":"`+note+`"}}`), metav1.PatchOptions{})
		return err
	}
	f.check(setNote("kept"))
	if err := setNote(strings.Repeat("x", 1600<<10)); err == nil || !strings.Contains(err.Error(), "request is too large") {
		t.Errorf("oversized write: %v", err)
	}
	workflow, err := f.workflows.Get(f.ctx, "a", metav1.GetOptions{})
	f.check(err)
	if status, _ := workflow.Object["status"].(map[string]any); status["note"] != "kept" {
		t.Errorf("status = %v", status)
	}
}

func TestSecretsMergeStringDataAndCheckKeys(t *testing.T) {
	f := newFixture(t)
	secrets := f.client.CoreV1().Secrets(f.namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, StringData: map[string]string{"key": "value"}}
	secret, err := secrets.Create(f.ctx, secret, metav1.CreateOptions{})
	f.check(err)
	if string(secret.Data["key"]) != "value" || secret.StringData != nil || secret.Type != corev1.SecretTypeOpaque {
		t.Errorf("secret = %v", secret)
	}
	secret.StringData = map[string]string{"a/b": "value"}
	if _, err := secrets.Update(f.ctx, secret, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
		t.Errorf("a key with a slash: %v, want Invalid", err)
	}
}

func TestASecretsTypeCannotChange(t *testing.T) {
	f := newFixture(t)
	secrets := f.client.CoreV1().Secrets(f.namespace)
	secret, err := secrets.Create(f.ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	f.check(err)
	secret.Type = "example.com/other"
	if _, err := secrets.Update(f.ctx, secret, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "immutable") {
		t.Errorf("got %v, want Invalid", err)
	}
}

func TestEventsAreSelectedByTheirObject(t *testing.T) {
	f := newFixture(t)
	events := f.client.CoreV1().Events(f.namespace)
	for _, name := range []string{"a", "b"} {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Kind: "Workflow", Name: name}}
		_, err := events.Create(f.ctx, event, metav1.CreateOptions{})
		f.check(err)
	}
	list, err := events.List(f.ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Workflow,involvedObject.name=b"})
	f.check(err)
	if len(list.Items) != 1 || list.Items[0].Name != "b" {
		t.Errorf("events = %v", list.Items)
	}
}

func TestTerminatingNamespaceWaitsForAWorkflowThatCanStillChange(t *testing.T) {
	f := newFixture(t)
	namespaces := f.client.CoreV1().Namespaces()
	f.createWorkflow("a")
	_, err := f.workflows.Patch(f.ctx, "a", types.MergePatchType, []byte(`{"metadata":{"finalizers":["`+holdFinalizer+`"]}}`), metav1.PatchOptions{})
	f.check(err)
	f.check(namespaces.Delete(f.ctx, f.namespace, metav1.DeleteOptions{}))
	var workflow *unstructured.Unstructured
	f.eventually("the workflow is being deleted", func() bool {
		workflow, err = f.workflows.Get(f.ctx, "a", metav1.GetOptions{})
		f.check(err)
		return workflow.GetDeletionTimestamp() != nil
	})

	_, err = f.pods.Create(f.ctx, newPod("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		t.Errorf("dry run in a terminating namespace: %v", err)
	}
	workflow.Object["status"] = map[string]any{"phase": "Failed"}
	workflow, err = f.workflows.Update(f.ctx, workflow, metav1.UpdateOptions{})
	f.check(err)
	_, err = namespaces.Get(f.ctx, f.namespace, metav1.GetOptions{})
	f.check(err)

	workflow.SetFinalizers(nil)
	_, err = f.workflows.Update(f.ctx, workflow, metav1.UpdateOptions{})
	f.check(err)
	f.eventually("the namespace is gone", func() bool {
		_, err := namespaces.Get(f.ctx, f.namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func TestDeletingANamespaceEmptiesIt(t *testing.T) {
	f := newFixture(t)
	namespaces := f.client.CoreV1().Namespaces()
	f.createWorkflow("a")
	f.create(held(newPod("held")))
	f.check(namespaces.Delete(f.ctx, f.namespace, metav1.DeleteOptions{}))
	if _, err := f.pods.Create(f.ctx, newPod("late"), metav1.CreateOptions{}); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		t.Errorf("create in a terminating namespace: %v", err)
	}

	f.eventually("the content is deleted", func() bool { return !f.hasWorkflow("a") && f.pod("held").DeletionTimestamp != nil })
	namespace, err := namespaces.Get(f.ctx, f.namespace, metav1.GetOptions{})
	f.check(err)
	if namespace.Status.Phase != corev1.NamespaceTerminating {
		t.Errorf("phase = %s", namespace.Status.Phase)
	}

	f.release("held")
	f.eventually("the namespace is gone", func() bool {
		_, err := namespaces.Get(f.ctx, f.namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	f.eventually("admission finds the namespace missing", func() bool {
		_, err := f.pods.Create(f.ctx, newPod("late"), metav1.CreateOptions{})
		if err == nil {
			t.Fatal("a pod was created in a missing namespace")
		}
		return apierrors.IsNotFound(err)
	})
	if err := namespaces.Delete(f.ctx, "default", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("delete default: %v, want Forbidden", err)
	}
}
