// Package fair shares scarce things, such as workers, calls and CPU, between namespaces, and between the flows of one.
package fair

import "context"

// Flow is whose work something is. The work of one flow is served in order of arrival.
type Flow struct {
	Namespace string
	// Name tells the flows of a namespace apart, such as by their workflow.
	Name string
}

type flowKey struct{}

// WithFlow returns a context whose work counts against a flow.
func WithFlow(ctx context.Context, flow Flow) context.Context {
	return context.WithValue(ctx, flowKey{}, flow)
}

// flowOf returns the zero flow for work that is nobody's.
func flowOf(ctx context.Context) Flow {
	flow, _ := ctx.Value(flowKey{}).(Flow)
	return flow
}
