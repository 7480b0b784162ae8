// Package workflow holds the argoproj.io/v1alpha1 API types and the names that
// Argo's clients compute from them.
//
// The engine that runs a workflow is in workflow/engine and the validator in
// workflow/validate. Nothing in this tree may use a client, a clock or a logger.
//
// +kubebuilder:object:generate=true
package workflow

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object paths=.
