package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/internal/store/auth"
)

const maxPatchBytes = 64 << 10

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
		mux.Handle(route.method+" /v1/namespaces/{namespace}/"+route.path, s.answer(s.admit(route.verb, route.resource, route.handle)))
	}
	mux.Handle("DELETE /v1/login", s.answer(func(r *request) error { return r.done(s.guard.Logout(r.Context(), r.token())) }))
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
		if err := handle(r); err != nil {
			r.refuse(err, s.log)
		}
	}
}

// admit lets a call through if its caller is known, its path is valid and the caller has the right.
func (s *Server) admit(verb, resource string, handle handler) handler {
	return func(r *request) (err error) {
		if r.caller, err = s.guard.Authenticate(r.Context(), r.token()); err != nil {
			return err
		}
		r.ref = api.Ref{Namespace: r.PathValue("namespace"), Name: r.PathValue("name"), Version: r.PathValue("version")}
		switch {
		case r.ref.Version != "":
			err = r.ref.Check()
		case r.ref.Name != "":
			err = cmp.Or(api.CheckNamespace(r.ref.Namespace), api.CheckName(r.ref.Name))
		default:
			err = api.CheckNamespace(r.ref.Namespace)
		}
		if err != nil {
			return err
		}
		if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
			return api.Errorf(api.Invalid, "the query is not valid: %v", err)
		}
		if err := s.guard.Authorize(r.Context(), r.caller, auth.Action{Verb: verb, Resource: resource, Namespace: r.ref.Namespace, Name: r.ref.Name}); err != nil {
			return err
		}
		return handle(r)
	}
}

func list[T any](r *request, items []T, err error) error {
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, api.List[T]{Items: items})
}

func (s *Server) listPackages(r *request) error {
	packages, err := s.catalog.packages(r.Context(), r.ref.Namespace)
	return list(r, packages, err)
}

func (s *Server) listVersions(r *request) error {
	versions, err := s.catalog.versions(r.Context(), r.ref.Namespace, r.ref.Name)
	if err == nil && len(versions) == 0 {
		err = api.Errorf(api.NotFound, "package %s/%s does not exist", r.ref.Namespace, r.ref.Name)
	}
	return list(r, versions, err)
}

func (s *Server) getPackage(r *request) error {
	found, body, err := s.catalog.open(r.Context(), "package "+r.ref.String(), func() (*record, error) { return s.catalog.findPackage(r.Context(), r.ref) })
	if err != nil {
		return err
	}
	r.w.Header().Set(api.HeaderVersion, found.Package.Version)
	r.w.Header().Set(api.HeaderFormat, string(found.Package.Format))
	r.send(found.content(), body)
	return nil
}

func needVersion(ref api.Ref) error {
	if ref.Version == api.Latest {
		return api.Errorf(api.Invalid, "name a version of package %s: %q only stands for the last upload", ref.Name, api.Latest)
	}
	return nil
}

func (s *Server) putPackage(r *request) error {
	p := api.Package{
		Ref: r.ref, Uploader: r.caller.Name(), Format: cmp.Or(api.Format(r.query.Get("format")), api.FormatFile),
		Metadata: api.Metadata{Description: r.query.Get("description"), Contact: r.query.Get("contact"), Properties: map[string]string{}},
	}
	for _, property := range r.query["property"] {
		name, value, ok := strings.Cut(property, "=")
		if !ok {
			return api.Errorf(api.Invalid, "property %.140q is not of the form name=value", property)
		}
		p.Properties[name] = value
	}
	body, err := newUpload(r)
	if err := cmp.Or(err, needVersion(p.Ref), p.Format.Check(), p.Metadata.Check()); err != nil {
		return err
	}
	p, created, err := s.catalog.putPackage(r.Context(), p, body)
	if err != nil {
		return err
	}
	if !created {
		return reply(r, http.StatusOK, p)
	}
	s.logChange(r, "Published a package")
	return reply(r, http.StatusCreated, p)
}

func (s *Server) deletePackage(r *request) error {
	if err := needVersion(r.ref); err != nil {
		return err
	}
	if err := s.catalog.deletePackage(r.Context(), r.ref); err != nil {
		return err
	}
	s.logChange(r, "Deleted a package")
	return r.done(nil)
}

func (s *Server) logChange(r *request, message string) {
	s.log.WithField("package", r.ref.String()).WithField("user", r.caller.Name()).Info(message)
}

func (s *Server) getMetadata(r *request) error {
	found, err := s.catalog.findPackage(r.Context(), r.ref)
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, found.Package)
}

func (s *Server) patchMetadata(r *request) error {
	var patch api.MetadataPatch
	decoder := json.NewDecoder(io.LimitReader(r, maxPatchBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&patch); err != nil {
		return api.Errorf(api.Invalid, "the patch must be a JSON object with only description, contact and properties: %v", err)
	}
	p, err := s.catalog.updatePackage(r.Context(), r.ref, patch)
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, p)
}

func withKey(handle func(r *request, key string) error) handler {
	return func(r *request) error {
		key := r.query.Get("key")
		if err := api.CheckKey(key); err != nil {
			return err
		}
		return handle(r, key)
	}
}

func (s *Server) getArtifact(r *request, key string) error {
	found, body, err := s.catalog.open(r.Context(), fmt.Sprintf("artifact %q", key), func() (*record, error) {
		return s.catalog.findArtifact(r.Context(), r.ref.Namespace, key)
	})
	if err != nil {
		return err
	}
	r.send(found.content(), body)
	return nil
}

func (s *Server) putArtifact(r *request, key string) error {
	body, err := newUpload(r)
	if err != nil {
		return err
	}
	artifact, err := s.catalog.putArtifact(r.Context(), r.ref.Namespace, key, body)
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, artifact)
}

func (s *Server) deleteArtifact(r *request, key string) error {
	return r.done(s.catalog.deleteArtifact(r.Context(), r.ref.Namespace, key))
}

func (s *Server) listArtifacts(r *request) error {
	prefix := directory(r.query.Get("prefix"))
	if err := api.CheckKey(prefix); err != nil && prefix != "" {
		return err
	}
	artifacts, err := s.catalog.artifacts(r.Context(), r.ref.Namespace, prefix)
	return list(r, artifacts, err)
}

func (s *Server) deleteArtifacts(r *request) error {
	prefix := directory(r.query.Get("prefix"))
	if err := api.CheckKey(prefix); err != nil {
		return err
	}
	return r.done(s.catalog.deleteArtifacts(r.Context(), r.ref.Namespace, prefix))
}
