package ui

import (
	"fmt"
	"net/url"
	"strings"
)

// A Link is a place in the page, taken from the address bar of any tiphys ui. It holds no token.
type Link struct {
	path    string
	options url.Values
}

// ParseLink takes only the fragment of an address, and contacts nothing.
func ParseLink(address string) (Link, error) {
	var link Link
	parsed, err := url.Parse(address)
	if err == nil {
		var query string
		link.path, query, _ = strings.Cut(parsed.EscapedFragment(), "?")
		link.options, err = url.ParseQuery(query)
	}
	if err != nil || !strings.HasPrefix(link.path, "/") {
		return Link{}, fmt.Errorf("%q is not an address of the page, such as http://127.0.0.1:2746/#/NAMESPACE/WORKFLOW", address)
	}
	link.options.Del("token")
	return link, nil
}

// URLOf returns this server's address of a place, with the token.
func (s *Server) URLOf(link Link) string {
	query := "token=" + s.token
	if len(link.options) > 0 {
		query = link.options.Encode() + "&" + query
	}
	return "http://" + s.listener.Addr().String() + "/#" + link.path + "?" + query
}
