package maxkey

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/strategies"
)

// This file decides about the tables whose rows the account cannot see.

// ErrHiddenRows is in Result.Skipped if row-level security is the cause.
var ErrHiddenRows = errors.New("row-level security can hide rows")

// newTables leaves out the tables that the account may not read, and records why.
func newTables(conn catalog.Conn, column *Column, listed []catalog.Sibling) Tables {
	t := Tables{conn: conn, column: column}
	isListed := map[string]bool{}
	for _, s := range listed {
		isListed[s.ID] = s.ID != ""
	}
	var deniedErr error
	for _, s := range listed {
		filter, name := s.Columns[column.Field].RowFilter, s.Name.Schema+"."+s.Name.Table
		if isListed[s.ParentID] && s.IsDenied() { // the parent returns its rows
			continue
		}
		if filter == catalog.FilterOnRows && len(column.Scope.Fields) == 0 && !column.HasStart {
			t.skipped = fmt.Errorf("%w: %w of %s, so the largest %s is unknown (add start= above it to the tag)", strategies.ErrMisconfigured, ErrHiddenRows, name, column.Name)
		}
		if s.IsDenied() {
			deniedErr = fmt.Errorf("%w: the account may not read %s, so the largest %s is unknown (grant SELECT on that table)", strategies.ErrMisconfigured, name, column.Name)
			continue
		}
		t.siblings = append(t.siblings, s)
	}
	if len(t.siblings) == 0 { // or an account that may only insert could never start a counter
		t.insertOnlyErr = deniedErr
	} else {
		t.skipped = cmp.Or(t.skipped, deniedErr)
	}
	return t
}

// requireSelectOrStart is for a gapless field, whose first number is 1 unless a scan or start= says otherwise.
func (t Tables) requireSelectOrStart() error {
	if t.column.HasStart {
		return nil
	}
	return t.insertOnlyErr
}

// excludeFiltered leaves out the tables under row-level security. Their policies can fail on a
// connection that has no tenant.
func (t Tables) excludeFiltered() Tables {
	t.siblings = slices.DeleteFunc(slices.Clone(t.siblings), func(s catalog.Sibling) bool { return s.Columns[t.column.Field].RowFilter != catalog.NoFilter })
	return t
}

// WarnOnce logs a message once for each text of err.
func (s *Scanner) WarnOnce(message string, err error) {
	if _, isLogged := s.warnings.LoadOrStore(message+err.Error(), true); !isLogged {
		s.logger.Warn(message, "error", err)
	}
}

// WarnSkipped logs a Result.Skipped, unless it is nil.
func (s *Scanner) WarnSkipped(skipped error) {
	if skipped != nil {
		s.WarnOnce("idgen: a table is skipped in the scans for new counters", skipped)
	}
}

func (s *Scanner) warnInsertOnly(t Tables) {
	if t.insertOnlyErr != nil {
		s.WarnOnce("idgen: the account may read no table of a counter, so they count as empty (set start= above their keys)", t.insertOnlyErr)
	}
}

// CheckSkipped returns skipped, which may be nil, unless the prefix has a counter: then it only logs it.
// Otherwise a copy of a table that an administrator makes would stop each new scope and period.
func (set *TableSet) CheckSkipped(ctx context.Context, db *gorm.DB, skipped error, newNames []string) error {
	if skipped == nil || set.HasCounter == nil {
		return skipped
	}
	hasCounter, err := set.HasCounter(ctx, db, newNames)
	if !hasCounter {
		return cmp.Or(err, skipped)
	}
	set.scanner.WarnSkipped(skipped)
	return nil
}

// CheckAccess fails where the first counter of the set would, for lack of rights or for hidden rows.
// It reads only catalogs, and passes over a database that fails or is slow.
func (set *TableSet) CheckAccess(ctx context.Context) error {
	tasks := map[*queue]*scanTask{}
	set.scanner.mu.Lock()
	for _, q := range set.listQueuesLocked(0) {
		if !q.isAccessChecked {
			tasks[q] = q.enqueueLocked(nil, Sample)
		}
	}
	set.scanner.mu.Unlock()
	for q, task := range tasks {
		if !task.wait(ctx, task.waitUntil) || task.err != nil {
			continue
		}
		if err := set.CheckSkipped(ctx, newHandle(ctx, q.pool, q.dialector), task.result.Skipped, nil); err != nil {
			return err
		}
		set.scanner.mu.Lock()
		q.isAccessChecked = true
		set.scanner.mu.Unlock()
	}
	return nil
}

// newHandle returns what a store needs to know of a statement on pool.
func newHandle(ctx context.Context, pool *sql.DB, dialector gorm.Dialector) *gorm.DB {
	db := &gorm.DB{Config: &gorm.Config{Dialector: dialector, ConnPool: pool}}
	db.Statement = &gorm.Statement{DB: db, ConnPool: pool, Context: ctx}
	return db
}
