package apistep

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/redact"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// maxBody bounds the response, which a condition needs in memory.
	maxBody      = 16 << 20
	maxRedirects = 10
	smallBody    = 256 << 10
)

// largeBodies bounds the memory of the agent pod, which makes many requests at once. Few get to read past smallBody.
var largeBodies = semaphore.NewWeighted(4)

// HTTP makes a step's request, once. Whenever a response came it returns a report with the body
// as the result, even with an error.
func HTTP(ctx context.Context, step *workflow.HTTPRequest, secrets artifactcreds.Dir) (*execapi.Report, error) {
	c := httpCall{step: step}
	c.hidden.AddURL(step.URL)
	outputs, err := c.run(ctx, secrets)
	return outputs, c.hidden.Error(err)
}

type httpCall struct {
	step    *workflow.HTTPRequest
	secrets []workflow.HTTPHeader // The headers that came from Secrets, with their values.
	hidden  redact.Secrets
}

func (c *httpCall) run(ctx context.Context, secrets artifactcreds.Dir) (*execapi.Report, error) {
	evaluate, err := newResponseCheck(c.step)
	if err != nil {
		return nil, err
	}
	if seconds := ptr.Deref(c.step.TimeoutSeconds, 0); seconds > 0 {
		var cancel context.CancelFunc
		limit := time.Duration(min(seconds, math.MaxInt32)) * time.Second
		cause := fmt.Errorf("no complete response within timeoutSeconds (%d)", seconds)
		ctx, cancel = context.WithTimeoutCause(ctx, limit, cause)
		defer cancel()
	}
	request, err := c.request(ctx, secrets)
	if err != nil {
		return nil, err
	}
	response, err := c.client().Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var body strings.Builder
	_, err = io.Copy(&body, io.LimitReader(response.Body, smallBody))
	if err == nil && body.Len() == smallBody {
		if err = largeBodies.Acquire(ctx, 1); err == nil {
			defer largeBodies.Release(1)
			_, err = io.Copy(&body, io.LimitReader(response.Body, maxBody+1-smallBody))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the response, which has status %d: %w", response.StatusCode, err)
	}
	if body.Len() > maxBody {
		return nil, fmt.Errorf("the response, which has status %d, is larger than %d MiB: fetch it as an artifact",
			response.StatusCode, maxBody>>20)
	}
	outputs := &execapi.Report{}
	outputs.SetResult(body.String())
	return outputs, evaluate(response, body.String())
}

func (c *httpCall) request(ctx context.Context, secrets artifactcreds.Dir) (*http.Request, error) {
	body := []byte(c.step.Body)
	if c.step.BodyFrom != nil {
		body = c.step.BodyFrom.Bytes
	}
	request, err := http.NewRequestWithContext(ctx, c.step.Method, c.step.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	for _, header := range c.step.Headers {
		if from := header.ValueFrom; from != nil && from.SecretKeyRef != nil {
			ref := from.SecretKeyRef
			value, err := secrets.ReadSecret(ref.Name, ref.Key)
			if errors.Is(err, artifactcreds.ErrNoSecret) && ptr.Deref(ref.Optional, false) {
				continue
			}
			if err != nil {
				return nil, fmt.Errorf("header %s: read key %q of Secret %q: %w", header.Name, ref.Key, ref.Name, err)
			}
			header.Value = strings.TrimSpace(string(value)) // A Secret made from a file ends in a newline.
			c.secrets = append(c.secrets, header)
			c.hidden.AddHeader(header.Value)
		}
		if strings.EqualFold(header.Name, "Host") {
			request.Host = header.Value
		} else {
			request.Header.Add(header.Name, header.Value)
		}
	}
	return request, nil
}

func (c *httpCall) client() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			ForceAttemptHTTP2: true,
			DisableKeepAlives: true,
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: c.step.InsecureSkipVerify},
		},
		CheckRedirect: c.redirect,
	}
}

// redirect keeps secret headers to the scheme, host and port that the step names.
func (c *httpCall) redirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	first := via[0].URL
	upgraded := first.Scheme == "http" && next.URL.Scheme == "https"
	if next.URL.Host != first.Host || next.URL.Scheme != first.Scheme && !upgraded {
		if via[0].Referer() == "" { // net/http set it to the last URL, whose query may be a credential.
			next.Header.Del("Referer")
		}
		for _, header := range c.secrets {
			next.Header.Del(header.Name)
		}
	}
	return nil
}
