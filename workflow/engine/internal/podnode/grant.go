package podnode

import (
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// grantStore makes the workflow's grant the configuration of its repository, if that is the built-in store. Argo's server
// completes each stored artifact's location from there, and that is all that it tells the store of the workflow.
func grantStore(h *handler) {
	ref, key := h.Workflow.Status.ArtifactRepositoryRef, h.Settings.StoreGrantKey
	if key == nil || ref == nil || ref.Repository == nil {
		return
	}
	if plugin := ref.Repository.Plugin; plugin == nil || plugin.Name != workflow.StoreName {
		return
	}
	configuration := storeapi.GrantField + storeapi.Grant{Namespace: h.Workflow.Namespace, WorkflowUID: string(h.Workflow.UID)}.Sign(key)
	if ref.Repository.Plugin.Configuration != configuration {
		ref = ref.DeepCopy()
		ref.Repository.Plugin.Configuration = configuration
		h.Workflow.EditStatus().ArtifactRepositoryRef = ref
	}
}
