package stepserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	tokenFile   = "token"
	callTimeout = 30 * time.Second
	// A plugin that is unavailable, as it is while it starts, is called again for this long, at intervals that double up to a second.
	pluginPatience = 31 * time.Second
	firstBackoff   = 25 * time.Millisecond
	// minRequeue keeps a plugin that asks for no pause from taking a core.
	minRequeue = 100 * time.Millisecond
)

// plugin is the client of one executor plugin.
type plugin struct {
	name, url, token string
	// declines is set once it has said that it executes no templates.
	declines atomic.Bool
}

type pluginRequest struct {
	Workflow struct {
		Metadata agentapi.WorkflowMeta `json:"metadata"`
	} `json:"workflow"`
	Template *workflow.Template `json:"template"`
}

type pluginReply struct {
	// Node is nil if the template is not for this plugin.
	Node    *agentapi.Answer `json:"node"`
	Requeue *metav1.Duration `json:"requeue"`
}

// pluginClient knows no proxy. It keeps no connection either, which would hold up a plugin that serves one at a time.
var pluginClient = &http.Client{Timeout: callTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

var errUnavailable = errors.New("unavailable")

func newPlugin(declared agentapi.Plugin, dir string) (*plugin, error) {
	token, err := os.ReadFile(filepath.Join(dir, declared.Container, tokenFile))
	url := fmt.Sprintf("http://localhost:%d/api/v1/template.execute", declared.Port)
	return &plugin{name: declared.Container, url: url, token: string(token)}, err
}

// runPlugin asks again for as long as a plugin says when to.
func (r *runner) runPlugin(ctx context.Context, template *workflow.Template, report func(agentapi.Answer)) {
	request := pluginRequest{Template: template}
	request.Workflow.Metadata = r.setup.Workflow
	body, _ := json.Marshal(request) // it came from JSON
	for {
		reply, err := r.offer(ctx, body)
		if err != nil {
			report(agentapi.Answer{Phase: workflow.Failed, Message: err.Error()})
			return
		}
		report(*reply.Node)
		requeue := ptr.Deref(reply.Requeue, metav1.Duration{}).Duration
		if reply.Node.Phase.Finished() || requeue <= 0 || !sleep(ctx, max(requeue, minRequeue)) {
			return
		}
	}
}

// offer returns the reply of the first plugin that takes the template.
func (r *runner) offer(ctx context.Context, body []byte) (*pluginReply, error) {
	if err := r.pluginCalls.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.pluginCalls.Release(1)
	for _, p := range r.plugins {
		switch reply, err := p.callPatiently(ctx, body); {
		case err != nil:
			return nil, fmt.Errorf("plugin %s: %w", p.name, err)
		case reply.Node != nil:
			return reply, nil
		}
	}
	return nil, errors.New(strings.Join(append([]string{"no plugin executed the template"}, r.setup.Ignored...), "; "))
}

func (p *plugin) callPatiently(ctx context.Context, body []byte) (*pluginReply, error) {
	deadline := time.Now().Add(pluginPatience)
	for backoff := firstBackoff; ; backoff = min(2*backoff, time.Second) {
		reply, err := p.call(ctx, body)
		if !errors.Is(err, errUnavailable) || time.Now().After(deadline) || !sleep(ctx, backoff) {
			return reply, err
		}
	}
}

func (p *plugin) call(ctx context.Context, body []byte) (*pluginReply, error) {
	reply := &pluginReply{}
	if p.declines.Load() {
		return reply, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+p.token)
	response, err := pluginClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, agentapi.MaxOutputs+1))
	switch status := response.StatusCode; {
	case status == http.StatusNotFound:
		p.declines.Store(true)
		return reply, nil
	case status == http.StatusServiceUnavailable:
		return nil, fmt.Errorf("%w: %.500s", errUnavailable, data)
	case status != http.StatusOK:
		return nil, fmt.Errorf("%s: %.500s", response.Status, data)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	case len(data) > agentapi.MaxOutputs:
		return nil, fmt.Errorf("its reply is larger than %d MiB", agentapi.MaxOutputs>>20)
	}
	if _, err = agentapi.Weigh(data); err == nil {
		err = json.Unmarshal(data, reply)
	}
	if err != nil {
		return nil, fmt.Errorf("its reply: %w", err)
	}
	return reply, checkPhase(reply.Node)
}

func checkPhase(node *agentapi.Answer) error {
	if node == nil || node.Phase == "" || node.Phase == workflow.Pending || node.Phase == workflow.Running || node.Phase.Finished() {
		return nil
	}
	return fmt.Errorf("its reply has the phase %.64q; want Pending, Running, Succeeded, Failed or Error", node.Phase)
}

// sleep reports false if ctx has ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
