package database

import (
	"context"
	"fmt"
)

const (
	recordTable = "argo_archived_workflows"
	labelTable  = recordTable + "_labels"

	archiveHistory history = "schema_history"
)

// Argo's migrations drop indexes by name, so these are its names.
var (
	byNamespace = index{name: recordTable + "_i1", columns: "clustername, instanceid, namespace, startedat desc"}
	byFinish    = index{name: recordTable + "_i2", columns: "clustername, instanceid, finishedat"}
	byName      = index{name: recordTable + "_i3", columns: "clustername, instanceid, name"}
	byStart     = index{name: recordTable + "_i4", columns: "clustername, startedat"}
	byCreation  = index{name: recordTable + "_i5", columns: "creationtimestamp"}
)

const timestampOrNow = "timestamp not null default current_timestamp"

func archiveTables(d dialect) []table {
	document, created := "text", timestampOrNow
	switch d.(type) {
	case *postgreSQL:
		document, created = "jsonb", "timestamp default current_timestamp"
	case mySQL:
		document = "json"
	}
	return []table{{
		name: recordTable,
		columns: `uid varchar(128) not null, name varchar(256) not null, phase varchar(25) not null, namespace varchar(256) not null,
			workflow ` + document + ` not null, startedat ` + timestampOrNow + `, finishedat ` + timestampOrNow + `,
			clustername varchar(64) not null, instanceid varchar(64) not null, creationtimestamp ` + created + `,
			primary key (clustername, uid)`,
		indexes: []index{byNamespace, byFinish, byName, byStart, byCreation},
	}, {
		name: labelTable,
		columns: `clustername varchar(64) not null, uid varchar(128) not null, name varchar(317) not null, value varchar(63) not null,
			primary key (clustername, uid, name),
			foreign key (clustername, uid) references ` + recordTable + ` (clustername, uid) on delete cascade`,
		indexes: []index{{name: labelTable + "_i1", columns: "name, value"}},
	}}
}

func nodeTable(name string) table {
	return table{
		name: name,
		columns: `uid varchar(128) not null, namespace varchar(256) not null, creationtimestamp timestamp null default current_timestamp,
			clustername varchar(64) not null, version varchar(64) not null, nodes json not null, updatedat ` + timestampOrNow + `,
			primary key (clustername, uid, version)`,
		indexes: []index{{name: name + "_i1", columns: "clustername, namespace, updatedat"}},
	}
}

// upgrades lead from the schema of Argo 3.5 to that of 4.1. Each ends at a version that some release of Argo has.
var upgrades = []struct {
	to    int
	apply func(context.Context, session) error
}{
	{60, convertToJSONB},
	{62, func(ctx context.Context, s session) error { return byStart.recreate(ctx, s, recordTable) }},
	{66, addCreationTimestamp},
	{ArchiveVersion, func(ctx context.Context, s session) error { return byNamespace.recreate(ctx, s, recordTable) }},
}

// convertToJSONB does what hideNULs does to the old rows, one of which could otherwise stop the migration.
func convertToJSONB(ctx context.Context, s session) error {
	if _, isMySQL := s.dialect.(mySQL); isMySQL {
		return nil
	}
	return s.exec(ctx, "alter table "+recordTable+` alter column workflow type jsonb using
		replace(replace(workflow::text, '\\', '\u005c'), '`+escapedNUL+`', '`+nulReplacement+`')::jsonb`)
}

func addCreationTimestamp(ctx context.Context, s session) error {
	const alter = "alter table " + recordTable
	statements := []string{
		alter + " add column creationtimestamp timestamp null",
		"update " + recordTable + " set creationtimestamp = startedat where creationtimestamp is null",
		alter + " alter column creationtimestamp set default current_timestamp",
	}
	if _, isMySQL := s.dialect.(mySQL); isMySQL {
		statements[2] = alter + " modify column creationtimestamp " + timestampOrNow
	}
	exists, err := hasColumn(ctx, s, recordTable, "creationtimestamp")
	if err != nil {
		return err
	}
	if exists {
		statements = statements[1:]
	}
	for _, statement := range statements {
		if err := s.exec(ctx, statement); err != nil {
			return err
		}
	}
	return byCreation.create(ctx, s, recordTable)
}

// PreparePersistence creates the tables of the archive and of offloaded nodes, or brings Argo's up to ArchiveVersion.
// It leaves a later version as it is. The built-in history has no table of nodes.
func (db *DB) PreparePersistence(ctx context.Context, nodes string) error {
	if file, isFile := db.dialect.(sqLite); isFile {
		return db.prepareFile(ctx, file)
	}
	return db.migrate(ctx, func(ctx context.Context, s session) error {
		switch version, err := archiveHistory.read(ctx, s); {
		case err != nil:
			return err
		case version == noVersion:
			for _, table := range append(archiveTables(s.dialect), nodeTable(nodes)) {
				if err := table.create(ctx, s); err != nil {
					return err
				}
			}
			return archiveHistory.write(ctx, s, ArchiveVersion)
		case version < oldestArchiveVersion:
			return fmt.Errorf("%s is %d, from before Argo 3.4: let a later Argo migrate the database first", archiveHistory, version)
		default:
			return upgradeArchive(ctx, s, version, nodes)
		}
	})
}

func upgradeArchive(ctx context.Context, s session, version int, nodes string) error {
	for _, upgrade := range upgrades {
		if version >= upgrade.to {
			continue
		}
		if err := upgrade.apply(ctx, s); err != nil {
			return fmt.Errorf("migrating to version %d: %w", upgrade.to, err)
		}
		if err := archiveHistory.write(ctx, s, upgrade.to); err != nil {
			return err
		}
	}
	return createMissing(ctx, s, nodeTable(nodes))
}
