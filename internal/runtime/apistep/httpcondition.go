package apistep

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/file"

	"github.com/tiphys-io/tiphys/workflow"
)

// exchange is what a successCondition sees.
type exchange struct {
	Request  sentRequest      `expr:"request"`
	Response receivedResponse `expr:"response"`
}

type sentRequest struct {
	Method    string      `expr:"method"`
	URL       string      `expr:"url"`
	Body      string      `expr:"body"`
	BodyBytes []byte      `expr:"bodyBytes"`
	Headers   http.Header `expr:"headers"`
}

type receivedResponse struct {
	StatusCode int         `expr:"statusCode"`
	Body       string      `expr:"body"`
	Headers    http.Header `expr:"headers"`
}

// A responseCheck returns why a response fails the step, or nil.
type responseCheck func(response *http.Response, body string) error

// newResponseCheck compiles the condition, so that a mistake in it is found before anything is sent.
func newResponseCheck(step *workflow.HTTPRequest) (responseCheck, error) {
	if step.SuccessCondition == "" {
		return checkStatus, nil
	}
	program, err := expr.Compile(step.SuccessCondition, expr.Env(exchange{}), expr.AsBool())
	if err != nil {
		return nil, conditionError(step, err)
	}
	return func(response *http.Response, body string) error {
		received := receivedResponse{response.StatusCode, body, response.Header}
		holds, err := expr.Run(program, exchange{describeRequest(step), received})
		if err != nil {
			return conditionError(step, err)
		}
		if holds != true {
			return fmt.Errorf("successCondition '%s' evaluated false; the response has status %d",
				step.SuccessCondition, response.StatusCode)
		}
		return nil
	}, nil
}

func checkStatus(response *http.Response, _ string) error {
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("received non-2xx response code: %d", response.StatusCode)
	}
	return nil
}

// conditionError omits expr's multi-line excerpt that points at the column.
func conditionError(step *workflow.HTTPRequest, err error) error {
	if placed, ok := errors.AsType[*file.Error](err); ok {
		err = fmt.Errorf("column %d: %s", placed.Column+1, placed.Message)
	}
	return fmt.Errorf("successCondition '%s': %w", step.SuccessCondition, err)
}

// describeRequest has the headers as the step spells them, without those from Secrets.
func describeRequest(step *workflow.HTTPRequest) sentRequest {
	request := sentRequest{Method: cmp.Or(step.Method, http.MethodGet), URL: step.URL, Body: step.Body, Headers: http.Header{}}
	if step.BodyFrom != nil {
		request.BodyBytes = step.BodyFrom.Bytes
	}
	for _, header := range step.Headers {
		if header.ValueFrom == nil {
			request.Headers[header.Name] = append(request.Headers[header.Name], header.Value)
		}
	}
	return request
}
