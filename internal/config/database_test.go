package config

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

const (
	login      = "host: db, database: argo, userNameSecret: {name: s, key: u}"
	password   = ", passwordSecret: {name: s, key: p}"
	postgreSQL = "postgresql: {" + login + password + "}\n"
)

func TestDatabaseDefaults(t *testing.T) {
	got, findings := parse(t, map[string]string{
		"persistence":     postgreSQL + "archive: true\narchiveTTL: 7d\narchiveLabelSelector: {matchLabels: {keep: 'yes'}}",
		"synchronization": "mysql: {" + login + password + "}\nconnectionPool: {connMaxLifetime: 0s}",
	})
	p, s := got.Persistence, got.Synchronization
	if p.ClusterName != "default" || p.Server().TableName != "argo_workflows" || p.PostgreSQL.SSLMode != "prefer" || findings != nil {
		t.Errorf("persistence = %+v on %+v, findings %v", p, p.PostgreSQL, findings)
	}
	if time.Duration(p.ArchiveTTL) != 7*24*time.Hour || !p.Selector.Matches(labels.Set{"keep": "yes"}) || p.Selector.Matches(labels.Set{}) {
		t.Errorf("the TTL is %v and the selector %v", p.ArchiveTTL, p.Selector)
	}
	if s.StateTable != "sync_state" || s.LimitTable != "sync_limit" || s.HeartbeatSeconds != 60 || s.Server().Host != "db" {
		t.Errorf("synchronization = %+v", s)
	}
}

func TestPersistenceThatIsOffOrWaivedNamesNoDatabase(t *testing.T) {
	if got, _ := parse(t, map[string]string{"persistence": "archive: false"}); got.Persistence != nil {
		t.Errorf("off: %+v", got.Persistence)
	}
	got, findings, err := Parse(map[string]string{"persistence": "archive: true"}, "persistence")
	if err != nil || got.Persistence != nil || len(findings) != 1 {
		t.Errorf("waived: %+v, %v, %v", got, findings, err)
	}
}

func TestBadDatabaseSettingsAreNamed(t *testing.T) {
	for _, test := range []struct{ key, value, cause string }{
		{"persistence", "archive: true", "exactly one of postgresql and mysql"},
		{"persistence", postgreSQL + "mysql: {" + login + password + "}", "exactly one"},
		{"persistence", "postgresql: {" + login + "}", "postgresql.passwordSecret"},
		{"persistence", "mysql: {host: db}", "a host and a database"},
		{"persistence", "mysql: {port: 70000, " + login + password + "}", "mysql.port is 70000"},
		{"persistence", "postgresql: {ssl: true, sslMode: always, " + login + password + "}", `sslMode is "always"`},
		{"persistence", "postgresql: {awsRDSToken: {enabled: true}, " + login + "}", "needs ssl"},
		{"persistence", "postgresql: {tableName: 'a; drop table b', " + login + password + "}", "tableName"},
		{"persistence", postgreSQL + "archiveTTL: soon", "soon"},
		{"persistence", postgreSQL + "archiveLabelSelector: {matchExpressions: [{key: a, operator: Is}]}", "archiveLabelSelector"},
		{"persistence", postgreSQL + "clusterName: " + strings.Repeat("c", 65), "clusterName has more than 64"},
		{"synchronization", postgreSQL + "stateTableName: a-b", "stateTableName"},
		{"synchronization", postgreSQL + "pollSeconds: -1", "negative"},
	} {
		_, _, err := Parse(map[string]string{test.key: test.value})
		if err == nil || !strings.Contains(err.Error(), `key "`+test.key+`"`) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("%s: %s: got %v, want an error about %s", test.key, test.value, err, test.cause)
		}
	}
}

func TestPostgreSQLTriesTLSUnlessToldNotTo(t *testing.T) {
	for fields, want := range map[string]string{
		"":                                  "prefer",
		"sslMode: verify-full, ":            "prefer",
		"ssl: false, ":                      "disable",
		"ssl: true, ":                       "prefer",
		"ssl: true, sslMode: verify-full, ": "verify-full",
		"azureToken: {enabled: true}, ":     "require",
	} {
		got, _ := parse(t, map[string]string{"persistence": "postgresql: {" + fields + login + password + "}"})
		if mode := got.Persistence.PostgreSQL.SSLMode; mode != want {
			t.Errorf("%q: got %s, want %s", fields, mode, want)
		}
	}
}
