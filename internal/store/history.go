package store

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
)

// The routes in this file show what the controller's databases hold of workflows, to those who may read the same of a live one.

// ServeHistory gives the store its source of archived workflows. Until then, a call for one is told to try again.
func (s *Server) ServeHistory(history storeapi.History) { s.history.Store(&history) }

type historyHandler func(r *request, history storeapi.History, namespace string) error

func (s *Server) addHistoryRoutes(mux *http.ServeMux) {
	const base = "GET /v1/namespaces/{namespace}/workflows"
	mux.Handle("GET /v1/workflows", s.answer(s.admitToHistory(nil, s.listAllWorkflows)))
	mux.Handle(base, s.answer(s.admitToHistory(&auth.ListWorkflows, s.listWorkflows)))
	mux.Handle(base+"/{uid}", s.answer(s.admitToHistory(&auth.GetWorkflows, s.getWorkflow)))
	mux.Handle(base+"/{uid}/nodes", s.answer(s.admitToHistory(&auth.GetWorkflows, getNodes)))
	mux.Handle(base+"/{uid}/logs", s.answer(s.admitToHistory(&auth.GetLogs, s.getLogs)))
}

// admitToHistory lets a call through if its caller is known, and has the right in the namespace of its path. With nil, handle checks rights.
func (s *Server) admitToHistory(right *auth.Action, handle historyHandler) handler {
	return func(r *request) (err error) {
		if r.caller, err = s.guard.Authenticate(r.Context(), r.token()); err != nil {
			return err
		}
		if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
			return storeapi.Errorf(storeapi.Invalid, "the query is not valid: %v", err)
		}
		namespace := r.PathValue("namespace")
		if right != nil {
			if err := cmp.Or(storeapi.CheckNamespace(namespace), storeapi.CheckText("the UID", r.PathValue("uid"))); err != nil {
				return err
			}
			if err := s.guard.Authorize(r.Context(), r.caller, right.In(namespace)); err != nil {
				return err
			}
		}
		history := s.history.Load()
		if history == nil {
			return storeapi.Errorf(storeapi.Unavailable, "the controller is starting")
		}
		return handle(r, *history, namespace)
	}
}

func (s *Server) listWorkflows(r *request, history storeapi.History, namespace string) error {
	since, err := s.visibleSince(r, namespace)
	if err != nil {
		return err
	}
	return replyWithPage(r, history, storeapi.Scopes{namespace: since})
}

// visibleSince keeps a namespace from the runs of an earlier one of its name, as from its artifacts.
func (s *Server) visibleSince(r *request, name string) (time.Time, error) {
	namespace, err := s.guard.Namespace(r.Context(), r.caller, name)
	if err != nil || namespace.Created.Before(s.inheritBefore) {
		return time.Time{}, err
	}
	return namespace.Created, nil
}

func (s *Server) listAllWorkflows(r *request, history storeapi.History, _ string) error {
	switch err := s.guard.Authorize(r.Context(), r.caller, auth.ListWorkflows); {
	case err == nil:
		return replyWithPage(r, history, nil)
	case !isForbidden(err):
		return err
	}
	scopes, err := s.readableScopes(r, history)
	if err != nil {
		return err
	}
	if len(scopes) == 0 {
		return storeapi.Errorf(storeapi.Forbidden, "%s may not list workflows.argoproj.io in any namespace that has archived ones", r.caller.Name())
	}
	return replyWithPage(r, history, scopes)
}

// readableScopes returns the namespaces that have records, and in which the caller may list workflows.
func (s *Server) readableScopes(r *request, history storeapi.History) (storeapi.Scopes, error) {
	namespaces, err := history.Namespaces(r.Context())
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	scopes := storeapi.Scopes{}
	var reviews errgroup.Group
	reviews.SetLimit(parallel)
	for _, namespace := range namespaces {
		reviews.Go(func() error {
			if err := s.guard.Authorize(r.Context(), r.caller, auth.ListWorkflows.In(namespace)); isForbidden(err) {
				return nil
			} else if err != nil {
				return err
			}
			since, err := s.visibleSince(r, namespace)
			mu.Lock()
			defer mu.Unlock()
			scopes[namespace] = since
			return err
		})
	}
	return scopes, reviews.Wait()
}

func isForbidden(err error) bool {
	failure, ok := errors.AsType[*storeapi.Error](err)
	return ok && failure.Reason == storeapi.Forbidden
}

func replyWithPage(r *request, history storeapi.History, scopes storeapi.Scopes) error {
	query, err := storeapi.ParseWorkflowQuery(r.query)
	if err != nil {
		return err
	}
	page, err := history.Workflows(r.Context(), scopes, query)
	return respond(r, page, err)
}

func (s *Server) getWorkflow(r *request, history storeapi.History, namespace string) error {
	since, err := s.visibleSince(r, namespace)
	if err != nil {
		return err
	}
	record, err := history.Workflow(r.Context(), storeapi.Scope{Namespace: namespace, Since: since}, r.PathValue("uid"))
	return respond(r, record, err)
}

func getNodes(r *request, history storeapi.History, namespace string) error {
	version := r.query.Get("version")
	if err := storeapi.CheckText("the version", version); err != nil {
		return err
	}
	nodes, err := history.Nodes(r.Context(), namespace, r.PathValue("uid"), version)
	return respond(r, nodes, err)
}

func (s *Server) getLogs(r *request, history storeapi.History, namespace string) error {
	pod := r.query.Get("pod")
	if err := storeapi.CheckText("the pod", pod); err != nil {
		return err
	}
	since, err := s.visibleSince(r, namespace)
	if err != nil {
		return err
	}
	logs, err := history.Logs(r.Context(), storeapi.Scope{Namespace: namespace, Since: since}, r.PathValue("uid"), pod)
	return respond(r, storeapi.List[storeapi.Log]{Items: append([]storeapi.Log{}, logs...)}, err)
}
