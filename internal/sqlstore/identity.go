package sqlstore

import (
	"database/sql"
	"fmt"

	"github.com/gorm-idgen/idgen/internal/dialect"
)

// A TableIdentity distinguishes physical copies of some tables. Loading a dump changes it, and so does
// a statement that rebuilds a table. The zero value is unknown.
type TableIdentity struct {
	IsKnown bool
	created int64 // Unix seconds, on MySQL
	id      int64 // zero if unknown
	cluster string
}

// A time in seconds cannot distinguish tables created in one second, so young tables are also asked
// for their id in InnoDB. That is slow among many tables, and needs the PROCESS privilege.
const youngTableSeconds = 60

// ReadTableIdentity returns the current identity of tables. Call it after reading their rows, so that
// rows from a dump never pass for those of the table that it replaced.
func (c Conn) ReadTableIdentity(server Server, tables ...Table) (TableIdentity, error) {
	identity := TableIdentity{IsKnown: true, cluster: server.Cluster}
	for _, t := range tables {
		var created, now, id sql.NullInt64
		args := t.Args(c.Dialect)
		if c.Store.TableCreated != "" {
			if err := c.Query(c.Store.TableCreated, args, Into(&created, &now)); err != nil {
				return TableIdentity{}, err
			}
		}
		isYoung := now.Int64-created.Int64 < youngTableSeconds
		switch {
		case c.Store.TableID != "":
			if err := c.Query(c.Store.TableID, args, Into(&id)); err != nil {
				return TableIdentity{}, err
			}
		case c.Store.InnoDBID != "" && isYoung && server.Cluster == "":
			id.Int64 = c.readInnoDBID(tableKey{server.InstanceID, t.Name, created.Int64}, t, now.Int64)
		}
		identity.created = max(identity.created, created.Int64)
		identity.id = max(identity.id, id.Int64)
	}
	return identity, nil
}

type tableKey struct {
	instanceID, name string
	created          int64
}

// readInnoDBID returns zero if the account lacks the privilege. Once the second of a table's creation
// is over, another table would have another time, so the result can be cached.
func (c Conn) readInnoDBID(key tableKey, t Table, now int64) (id int64) {
	if cached, isCached := c.tableIDs.Load(key); isCached {
		return cached.(int64)
	}
	args := t.Args(c.Dialect)
	// One of the views is missing, which would count as a failure to prepare.
	c.prepared = false
	for _, view := range []dialect.Raw{"innodb_tables", "innodb_sys_tables"} { // MySQL's and MariaDB's
		args["innodb_tables"] = view
		if c.Query(c.Store.InnoDBID, args, Into(&id)) == nil {
			break
		}
	}
	if now > key.created && id != 0 {
		c.tableIDs.Store(key, id)
	}
	return id
}

// ID returns the result of the dialect's TableID.
func (t TableIdentity) ID() int64 { return t.id }

// IsRecreatedSince reports whether t is another table than earlier. It is false if earlier is unknown.
func (t TableIdentity) IsRecreatedSince(earlier TableIdentity) bool {
	hasOtherID := t.id != 0 && earlier.id != 0 && t.id != earlier.id && !t.hasStaleID(earlier)
	return earlier.IsKnown && (t.created > earlier.created || hasOtherID || t.cluster != earlier.cluster)
}

// hasStaleID reports whether the id of t was cached before a TRUNCATE that another process has recorded.
// On MySQL that statement keeps the time of creation, and gives the table a higher id.
func (t TableIdentity) hasStaleID(recorded TableIdentity) bool {
	return t.created != 0 && t.created == recorded.created && t.id < recorded.id
}

// Supersede returns what to record instead of earlier. The nodes of Galera each have their own time
// of creation, so there it is the latest.
func (t TableIdentity) Supersede(earlier TableIdentity) TableIdentity {
	if t.cluster != "" && t.cluster == earlier.cluster {
		t.created = max(t.created, earlier.created)
	}
	if t.hasStaleID(earlier) {
		t.id = earlier.id
	}
	return t
}

// String returns the stored form, which has at most 64 characters.
func (t TableIdentity) String() string { return fmt.Sprintf("%d %d /%s", t.created, t.id, t.cluster) }

// ParseTableIdentity reads the stored form. Any other text gives the unknown identity.
func ParseTableIdentity(text string) TableIdentity {
	identity := TableIdentity{IsKnown: true}
	if _, err := fmt.Sscan(text, &identity.created, &identity.id, &identity.cluster); err != nil {
		return TableIdentity{}
	}
	identity.cluster = identity.cluster[1:]
	return identity
}
