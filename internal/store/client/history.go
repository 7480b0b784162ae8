package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// ListWorkflows returns a page of the archived workflows in a namespace, or with "" in all that the caller may read.
func (c *Client) ListWorkflows(ctx context.Context, namespace string, query storeapi.WorkflowQuery) (storeapi.WorkflowPage, error) {
	page := call{method: http.MethodGet, path: "/v1/workflows"}
	if namespace != "" {
		page = callIn(http.MethodGet, namespace, "workflows")
	}
	page.query = query.Values()
	return fetch[storeapi.WorkflowPage](ctx, c, page)
}

func workflowCall(namespace, uid, part string, query url.Values) call {
	call := callIn(http.MethodGet, namespace, "workflows/"+url.PathEscape(uid)+part)
	call.query = query
	return call
}

// GetWorkflow returns the whole of an archived workflow.
func (c *Client) GetWorkflow(ctx context.Context, namespace, uid string) (json.RawMessage, error) {
	return fetch[json.RawMessage](ctx, c, workflowCall(namespace, uid, "", nil))
}

// GetNodes returns one version of the nodes that a workflow has offloaded to the database.
func (c *Client) GetNodes(ctx context.Context, namespace, uid, version string) (json.RawMessage, error) {
	return fetch[json.RawMessage](ctx, c, workflowCall(namespace, uid, "/nodes", url.Values{"version": {version}}))
}

// GetLogs returns the logs that the built-in history has of a workflow's pod, which may be none.
func (c *Client) GetLogs(ctx context.Context, namespace, uid, pod string) ([]storeapi.Log, error) {
	return list[storeapi.Log](ctx, c, workflowCall(namespace, uid, "/logs", url.Values{"pod": {pod}}))
}
