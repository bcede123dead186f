package field

import (
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

const (
	// resolutionTTL is how long a name that has had only one table is assumed to have no other.
	resolutionTTL = 10 * time.Second
	// maxSchemaStates bounds the schemas that are cached for one table. A dropped one is read again.
	maxSchemaStates = 8192
)

// searchPathState has a TableState for each table that a name has had under PostgreSQL's search_path.
type searchPathState struct {
	mu          sync.Mutex
	byTableID   map[string]*TableState // nil while the name does not depend on the session
	uniqueUntil time.Time

	// isSetInCreate says that a hook or a callback has changed the path in a create's own transaction.
	isSetInCreate atomic.Bool
	// defaultUntil is the Unix time in nanoseconds until which no create is assumed to do so.
	defaultUntil atomic.Int64
}

// selectState replaces State with that of the schema that the application has chosen. It can have
// done so only on a connection that the statement holds.
func (t *Target) selectState() {
	if t.isResolved || t.DB.DryRun || dialect.Named(t.DB.Name()) != dialect.Postgres {
		return
	}
	_, isPinned := t.DB.Statement.ConnPool.(*sql.Conn)
	if !isPinned && !gormcompat.InTransaction(t.DB.Statement.ConnPool) {
		return
	}
	t.isResolved = true
	if !t.IsNested && !isPinned && !t.State.searchPath.detectSetInCreate(t.GetTable()) {
		return
	}
	var state *TableState
	if state, t.resolveErr = t.State.searchPath.findState(t.GetTable()); state != nil {
		t.State = state
	}
}

// IsSchemaSetLater reports whether the statement's table is known only after its hooks and callbacks.
func (t *Target) IsSchemaSetLater() bool { return t.State.searchPath.isSetInCreate.Load() }

// detectSetInCreate returns isSetInCreate. It asks the database at first use, after a failed INSERT and once in resolutionTTL.
func (s *searchPathState) detectSetInCreate(table *catalog.Table) bool {
	if s.isSetInCreate.Load() || time.Now().UnixNano() < s.defaultUntil.Load() {
		return s.isSetInCreate.Load()
	}
	resolution, err := table.Resolve() // after an error the INSERT fails too
	if resolution.IsPathSet {
		s.invalidate()
		s.isSetInCreate.Store(true)
	} else if err == nil {
		s.defaultUntil.Store(time.Now().Add(resolutionTTL).UnixNano())
	}
	return resolution.IsPathSet
}

// findState returns nil if the name of table does not depend on the session. Otherwise it costs a round trip.
func (s *searchPathState) findState(table *catalog.Table) (*TableState, error) {
	s.mu.Lock()
	dependsOnSession, isUnique := s.byTableID != nil, time.Now().Before(s.uniqueUntil)
	s.mu.Unlock()
	if dependsOnSession {
		tableID, err := table.ReadID()
		s.mu.Lock()
		state := s.byTableID[tableID]
		s.mu.Unlock()
		if err != nil || state != nil {
			return state, err
		}
	} else if isUnique {
		return nil, nil
	}

	var resolution catalog.Resolution
	_, err := table.Try(func() (err error) {
		resolution, err = table.Resolve()
		return err
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !resolution.IsPathSet && !resolution.IsAmbiguous && s.byTableID == nil {
		s.uniqueUntil = time.Now().Add(resolutionTTL)
		return nil, nil
	}
	if s.byTableID == nil || len(s.byTableID) >= maxSchemaStates {
		s.byTableID = map[string]*TableState{}
	}
	if s.byTableID[resolution.TableID] == nil {
		s.byTableID[resolution.TableID] = &TableState{resolution: resolution}
	}
	return s.byTableID[resolution.TableID], nil
}

// invalidate follows a failed INSERT, which may have met the rows of a new schema.
func (s *searchPathState) invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uniqueUntil = time.Time{}
	s.defaultUntil.Store(0)
}
