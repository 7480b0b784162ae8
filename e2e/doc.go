// Package e2e runs real workflows through the whole system, and judges them only by
// what a Kubernetes client can see.
//
// By default it starts the embedded cluster. These variables change that:
//
//	TIPHYS_E2E_KUBECONFIG, KUBECONFIG  use that cluster, where a controller is running
//	TIPHYS_E2E_CONTROLLER_NAMESPACE    that controller's namespace, if not "tiphys"
//	TIPHYS_E2E_HOST                    this machine's address for that cluster's pods, which tests of GCS and Azure need
//	TIPHYS_E2E_UNCONFINED=1            run the embedded cluster's steps without namespaces
//
// It never reads ~/.kube/config unasked. Each test makes and deletes a namespace, and
// steps use only the image busybox. The controller needs the rights of manifests/overlays/on-delete,
// and the store of manifests/overlays/store.
package e2e
