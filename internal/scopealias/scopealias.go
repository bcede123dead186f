// Package scopealias elects one counter for the spellings of a scope that its column treats as
// equal, such as "web" and "WEB" under a case-insensitive collation.
//
// A counter's name contains the scope as it was spelled. Folding that name would abandon the counters
// that exist, and processes of the previous release would go on using them. So one spelling is
// elected as the owner of its equivalence class, and all others use its counter. The election is an
// INSERT into the table of counters, of which only the first takes effect:
//
//	table=class=<Class.ID>   the checksum of the owner
//	table=scope=<owner>      the same checksum, for processes that cannot guess the spelling
package scopealias

import (
	"cmp"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

const (
	classRowPrefix = "table=class="
	ownerRowPrefix = "table=scope="
	namesPerQuery  = 1000
)

// Class is the equal spellings of one scope.
type Class = gormbackend.ScopeClass

// Table is a table of counters on one connection.
type Table struct {
	Conn                    sqlstore.Conn
	Name                    string
	NameColumn, ValueColumn dialect.Raw
	// Quoted, unless empty, is the table as SQL names it.
	Quoted dialect.Raw
	// IsInTransaction says that a statement which has lost a race cannot be repeated.
	IsInTransaction bool
	// Defaults has the other columns that an INSERT must set.
	Defaults map[dialect.Raw]int64
}

// FindOwners sets the owner of each class that has one.
func (t Table) FindOwners(classes []*Class) error {
	rowNames := make([]string, len(classes))
	for i, class := range classes {
		rowNames[i] = classRowPrefix + class.ID
	}
	checksums, err := t.readValues(rowNames)
	if err != nil {
		return err
	}
	for _, class := range classes {
		checksum, isElected := checksums[classRowPrefix+class.ID]
		if !isElected {
			continue
		}
		if class.Owner, err = t.findSpelling(class.Candidates, checksum); err != nil {
			return err
		}
		class.HasOwner = true
	}
	return nil
}

// ElectOwners proposes the candidate with the highest counter, and then reads who has won.
func (t Table) ElectOwners(classes []*Class) error {
	var counterNames []string
	for _, class := range classes {
		for _, candidate := range class.Candidates {
			counterNames = append(counterNames, class.NamePrefix+candidate)
		}
	}
	counters, err := t.readValues(counterNames)
	if err != nil {
		return err
	}
	proposals := make([]*Class, len(classes))
	for i, class := range classes {
		proposals[i] = &Class{ID: class.ID, Owner: class.Candidates[0]}
		highest := int64(-1)
		for _, candidate := range class.Candidates {
			if value, exists := counters[class.NamePrefix+candidate]; exists && value > highest {
				proposals[i].Owner, highest = candidate, value
			}
		}
	}
	if err := t.InsertOwners(proposals); err != nil {
		return err
	}
	return t.FindOwners(classes)
}

// InsertOwners stores the owner of each class that has none in the table yet.
func (t Table) InsertOwners(classes []*Class) error {
	ownerRows, classRows := map[string]int64{}, map[string]int64{}
	for _, class := range classes {
		ownerRows[ownerRowPrefix+class.Owner] = computeChecksum(class.Owner)
		classRows[classRowPrefix+class.ID] = computeChecksum(class.Owner)
	}
	// In this order, so that the spelling of every stored checksum can be found.
	if err := t.insertMissing(ownerRows); err != nil {
		return err
	}
	return t.insertMissing(classRows)
}

// computeChecksum returns 31 bits, since a user's own counter table may have a 32-bit column.
func computeChecksum(spelling string) int64 {
	digest := sha256.Sum256([]byte(spelling))
	return int64(binary.BigEndian.Uint32(digest[:]) >> 1)
}

func (t Table) findSpelling(candidates []string, checksum int64) (string, error) {
	if i := slices.IndexFunc(candidates, func(candidate string) bool { return computeChecksum(candidate) == checksum }); i >= 0 {
		return candidates[i], nil
	}
	rows := map[string]int64{}
	err := t.query("{name} LIKE {pattern} AND {value} = {checksum}", sqlstore.Args{"pattern": ownerRowPrefix + "%", "checksum": checksum}, rows)
	if err != nil {
		return "", err
	}
	if len(rows) != 1 {
		return "", fmt.Errorf("scope %s shares the counter of another spelling, which %d rows of %s match instead of 1 (use the spelling of the stored rows)", candidates[0], len(rows), t.Name)
	}
	return strings.TrimPrefix(slices.Collect(maps.Keys(rows))[0], ownerRowPrefix), nil
}

func (t Table) readValues(rowNames []string) (map[string]int64, error) {
	values := map[string]int64{}
	for chunk := range slices.Chunk(rowNames, namesPerQuery) {
		list := make(dialect.List, len(chunk))
		for i, name := range chunk {
			list[i] = name
		}
		if err := t.query("{name} IN ({names})", sqlstore.Args{"names": list}, values); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (t Table) query(condition string, args sqlstore.Args, values map[string]int64) error {
	args["table"], args["name"], args["value"] = t.quoteName(), t.NameColumn, t.ValueColumn
	return t.Conn.Query("SELECT {name}, {value} FROM {table} WHERE "+condition, args, func(rows *sql.Rows) error {
		var name string
		var value int64
		err := rows.Scan(&name, &value)
		values[name] = value
		return err
	})
}

func (t Table) insertMissing(values map[string]int64) error {
	columns, defaults := dialect.List{t.NameColumn, t.ValueColumn}, dialect.List{}
	for _, column := range slices.Sorted(maps.Keys(t.Defaults)) {
		columns = append(columns, column)
		defaults = append(defaults, t.Defaults[column])
	}
	insert := strings.Replace(t.Conn.Store.InsertNew, "{rows}", "({columns}) VALUES {rows}", 1)
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(values)), namesPerQuery) {
		rows := make(dialect.List, len(chunk))
		for i, name := range chunk {
			rows[i] = append(dialect.List{name, values[name]}, defaults...)
		}
		args := sqlstore.Args{"table": t.quoteName(), "columns": columns, "rows": rows}
		_, _, err := t.Conn.Exec(insert, args)
		for t.Conn.LostRace(err) && !t.IsInTransaction {
			_, _, err = t.Conn.Exec(insert, args)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t Table) quoteName() dialect.Raw { return cmp.Or(t.Quoted, t.Conn.QuoteTable(t.Name)) }
