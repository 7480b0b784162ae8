package ui

import (
	"context"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// cronRefresh is how often the crons are sent though none has changed, since their next and missed slots depend on the time.
const cronRefresh = 10 * time.Second

// A cronSummary is a row of the list of CronWorkflows.
type cronSummary struct {
	UID       types.UID      `json:"uid"`
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Status    schedule.State `json:"status"`
	Suspended bool           `json:"suspended,omitempty"`
	Schedule  string         `json:"schedule"`
	Zone      string         `json:"zone"`
	Next      int64          `json:"next,omitempty"`
	Last      int64          `json:"last,omitempty"`
	Active    int            `json:"active"`
	Succeeded int64          `json:"succeeded"`
	Failed    int64          `json:"failed"`
	Note      string         `json:"note,omitempty"`
}

func summarizeCron(stored *client.Stored, now time.Time) cronSummary {
	s := schedule.Summarize(stored.JSON, now)
	row := cronSummary{
		UID: s.Cron.UID, Namespace: s.Cron.Namespace, Name: s.Cron.Name, Status: s.State, Suspended: stored.Summary.IsSuspended(),
		Schedule: brief(strings.Join(s.Schedules, ", ")), Zone: s.Zone.String(), Last: unix(s.LastSlot),
		Active: len(s.Cron.Status.Active), Succeeded: s.Cron.Status.Succeeded, Failed: s.Cron.Status.Failed,
		Note: brief(display.CronMessage(&s)),
	}
	if len(s.Next) > 0 {
		row.Next = s.Next[0].Unix()
	}
	return row
}

type cronList struct {
	Crons []cronSummary `json:"crons"`
}

// followCrons sends the whole list each time.
func (s *Server) followCrons(ctx context.Context, query url.Values, out *stream) error {
	namespace, err := namespaceOrAll(query)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	crons := map[types.UID]*client.Stored{}
	var refresh *time.Timer
	changed := out.whenFired(ctx, minSendInterval, func() {
		mu.Lock()
		all := slices.Collect(maps.Values(crons))
		mu.Unlock()
		list := cronList{Crons: []cronSummary{}}
		for _, stored := range all {
			list.Crons = append(list.Crons, summarizeCron(stored, time.Now()))
		}
		out.send(list)
		refresh.Reset(cronRefresh)
	})
	refresh = time.AfterFunc(math.MaxInt64, changed.fire)
	defer refresh.Stop()

	listed := false
	return s.workflows.In(namespace).Crons().Mirror(ctx, "", func() {
		listed = true
		changed.fire()
	}, func(stored *client.Stored, deleted bool) {
		mu.Lock()
		defer mu.Unlock()
		if crons[stored.Summary.UID] = stored; deleted {
			delete(crons, stored.Summary.UID)
		}
		if listed {
			changed.fire()
		}
	})
}
