package podexec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// upgrade goes through net/http because client-go's SPDY transport ignores ctx while it awaits the
// response, and turns a refusal into plain text.
func (c *Client) upgrade(ctx context.Context, target *url.URL) (net.Conn, error) {
	var conn net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	request.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	request.Header.Set(httpstream.HeaderProtocolVersion, remotecommand.StreamProtocolV4Name) // The first with exit codes.
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols || conn == nil {
		defer func() { _ = response.Body.Close() }()
		return nil, refusal(response)
	}
	return upgradedConn{conn, response.Body}, nil
}

// upgradedConn reads through the response's body, which holds what arrived with the headers.
type upgradedConn struct {
	net.Conn
	body io.ReadCloser
}

func (c upgradedConn) Read(p []byte) (int, error) { return c.body.Read(p) }
func (c upgradedConn) Close() error               { return c.body.Close() }

// refusal reads a Status from the API server, or the plain text that it passes on from a kubelet.
func refusal(response *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Status != metav1.StatusFailure {
		message := strings.TrimSpace(fmt.Sprintf("%s: %s", response.Status, body))
		status = metav1.Status{Status: metav1.StatusFailure, Code: int32(response.StatusCode), Message: message}
	}
	return errors.Join(&apierrors.StatusError{ErrStatus: status}, err)
}
