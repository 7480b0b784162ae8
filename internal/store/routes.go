package store

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
)

type handler func(*request) error

// route is a call within a namespace, and the right that it needs.
type route struct {
	method, path, verb, resource string
	handle                       handler
}

func (s *Server) guarded() []route {
	return []route{
		{"GET", "packages", "list", auth.Packages, s.listPackages},
		{"GET", "packages/{name}", "get", auth.Packages, s.listVersions},
		{"GET", "packages/{name}/{version}", "get", auth.Packages, s.getPackage},
		{"PUT", "packages/{name}/{version}", "create", auth.Packages, s.putPackage},
		{"DELETE", "packages/{name}/{version}", "delete", auth.Packages, s.deletePackage},
		{"GET", "packages/{name}/{version}/metadata", "get", auth.Packages, s.getMetadata},
		{"PATCH", "packages/{name}/{version}/metadata", "update", auth.Packages, s.patchMetadata},
		{"GET", "artifact", "get", auth.Artifacts, withKey(s.getArtifact)},
		{"PUT", "artifact", "create", auth.Artifacts, withKey(s.putArtifact)},
		{"DELETE", "artifact", "delete", auth.Artifacts, withKey(s.deleteArtifact)},
		{"GET", "artifacts", "list", auth.Artifacts, s.listArtifacts},
		{"DELETE", "artifacts", "delete", auth.Artifacts, s.deleteArtifacts},
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.guarded() {
		pattern := route.method + " /v1/namespaces/{namespace}/" + route.path
		mux.Handle(pattern, s.answer(s.admit(route.verb, route.resource, route.handle)))
	}
	s.addHistoryRoutes(mux)
	mux.Handle("DELETE /v1/login", s.answer(func(r *request) error { return r.done(s.guard.Logout(r.Context(), r.token())) }))
	mux.Handle("GET /v1/ca.crt", s.answer(s.getCA))
	return mux
}

func (s *Server) answer(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, raw *http.Request) {
		if s.requests.Add(1) != nil {
			return // Close has cut the connection
		}
		defer s.requests.Done()
		w.Header().Set("X-Content-Type-Options", "nosniff")
		r := &request{Request: raw, w: w, control: http.NewResponseController(w)}
		err := s.checkTransport(raw)
		if err == nil {
			err = handle(r)
		}
		if err != nil {
			r.refuse(err, s.log)
		}
	}
}

// admit lets a call through if its caller is known, its path is valid and the caller has the right.
// Before a call that adds or deletes, it counts what the namespace stores.
func (s *Server) admit(verb, resource string, handle handler) handler {
	return func(r *request) (err error) {
		if r.caller, err = s.guard.Authenticate(r.Context(), r.token()); err != nil {
			return err
		}
		if s.catalog == nil {
			return storeapi.Errorf(storeapi.Invalid, "the controller has no built-in store: install manifests/overlays/store")
		}
		r.ref = storeapi.Ref{Namespace: r.PathValue("namespace"), Name: r.PathValue("name"), Version: r.PathValue("version")}
		switch {
		case r.ref.Version != "":
			err = r.ref.Check()
		case r.ref.Name != "":
			err = cmp.Or(storeapi.CheckNamespace(r.ref.Namespace), storeapi.CheckName(r.ref.Name))
		default:
			err = storeapi.CheckNamespace(r.ref.Namespace)
		}
		if err != nil {
			return err
		}
		if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
			return storeapi.Errorf(storeapi.Invalid, "the query is not valid: %v", err)
		}
		action := auth.Action{Verb: verb, Resource: resource, Namespace: r.ref.Namespace, Name: r.ref.Name}
		if action, err = s.applyGrant(r, action); err != nil {
			return err
		}
		if err := s.guard.Authorize(r.Context(), r.caller, action); err != nil {
			return err
		}
		if r.tenant, err = s.tenantOf(r.Context(), r.caller, r.ref.Namespace, verb == "create"); err != nil {
			return err
		}
		if verb == "create" || verb == "delete" {
			if err := r.tenant.count(r.Context()); err != nil {
				return err
			}
		}
		return handle(r)
	}
}
