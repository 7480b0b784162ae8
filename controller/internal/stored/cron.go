package stored

import (
	"context"
	"encoding/json"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// CronVersion is one stored version of a CronWorkflow, decoded.
type CronVersion struct {
	Object *Object
	Cron   *workflow.CronWorkflow
	// SpecErr says why the spec is incomplete.
	SpecErr error
	// Unknown are the fields of the spec that have no effect.
	Unknown validate.Problems
}

// DecodeCron never fails, for an object that is a CronWorkflow.
func DecodeCron(obj *Object) *CronVersion {
	v := &CronVersion{Object: obj, Cron: &workflow.CronWorkflow{ObjectMeta: obj.ObjectMeta, Status: obj.CronStatus()}}
	var problems validate.Problems
	v.Cron.Spec, problems, v.Unknown = validate.DecodeCronSpec(obj.Spec)
	if problems != nil {
		v.SpecErr = problems
	}
	return v
}

// CronStatus decodes the status of a CronWorkflow. What cannot be read counts as absent.
func (o *Object) CronStatus() (status workflow.CronStatus) {
	// One field at a time, as a bad time would end the decoding of all.
	var fields object
	_ = json.Unmarshal(orEmpty(o.Status), &fields)
	for name, value := range fields {
		field, _ := json.Marshal(object{name: value})
		_ = json.Unmarshal(field, &status)
	}
	if status.LastScheduledTime.IsZero() {
		status.LastScheduledTime = nil
	}
	return status
}

// NewWorkflow returns a workflow with the CronWorkflow's workflowSpec as it was written, unknown fields included.
func (v *CronVersion) NewWorkflow(meta metav1.ObjectMeta) *Object {
	return &Object{ObjectMeta: meta, Spec: json.RawMessage(gjson.GetBytes(v.Object.Spec, "workflowSpec").Raw)}
}

func namedCron(request *rest.Request, name cache.ObjectName) *rest.Request {
	return request.Namespace(name.Namespace).Resource(workflow.CronResource).Name(name.Name)
}

// GetCron reads a CronWorkflow live.
func (c *Client) GetCron(ctx context.Context, name cache.ObjectName) (*Object, error) {
	obj, err := apicall.Decode[Object](namedCron(c.rest.Get(), name).Do(ctx))
	if err != nil {
		return nil, err
	}
	obj.trimMetadata()
	return obj, nil
}

// UpdateCron stores next's metadata and status, provided that v is still the current version, and returns the new one.
func (c *Client) UpdateCron(ctx context.Context, v *CronVersion, next *workflow.CronWorkflow) (*CronVersion, error) {
	status, err := storedjson.Rebase(v.Object.Status, v.Cron.Status, next.Status)
	if err != nil {
		return nil, err
	}
	obj := &Object{ObjectMeta: next.ObjectMeta, Spec: v.Object.Spec, Status: status}
	if err := write(ctx, namedCron(c.rest.Put(), cache.MetaObjectToName(obj)), workflow.CronKind, obj); err != nil {
		return nil, err
	}
	cron := *next
	cron.ObjectMeta = obj.ObjectMeta
	return &CronVersion{Object: obj, Cron: &cron, SpecErr: v.SpecErr, Unknown: v.Unknown}, nil
}
