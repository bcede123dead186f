// Package txtrack records the gapless numbers that were written into callers' structs, and learns
// whether their transaction committed. A number whose transaction rolled back is given out again, so
// the struct that still holds it must not be mistaken for one in which the caller set it.
//
// A field is identified by its address. An open transaction references its structs strongly, and a
// commit drops them. After any other outcome they are referenced weakly.
package txtrack

import (
	"database/sql"
	"maps"
	"reflect"
	"sync"
	"time"
	"weak"

	"gorm.io/gorm"
)

// maxRevokedKeys is the size of each of the two generations of Tracker.revokedKeys.
const maxRevokedKeys = 1 << 14

// Status is what is known about the transaction that assigned a number.
type Status int

// The statuses.
const (
	// Untracked is a number that is committed, or that idgen did not write into this field.
	Untracked Status = iota
	// Pending is a number from the transaction that asks, which is still open.
	Pending
	// InDoubt is a number whose outcome only the table can tell.
	InDoubt
	// RolledBack is a number that is not stored.
	RolledBack
)

// Key identifies a number independently of the struct or map that holds it.
type Key struct {
	Field, Scope, Number string
}

// Assignment is one number that was written into one row.
type Assignment struct {
	Key
	// Cell is the struct field that holds the number. It is invalid for a map.
	Cell     reflect.Value
	Snapshot Snapshot
}

// Snapshot is evidence on whether a struct is still the one that got a number, or has been
// overwritten with another row that has the same number.
type Snapshot struct {
	// Text is the number, if its field is a string. It shares its memory with that field.
	Text      string
	CreatedAt time.Time
	// Checksum covers the other columns.
	Checksum uint64
}

type entry struct {
	key      Key
	snapshot Snapshot
	status   Status
	tx       *transaction // nil unless status is Pending
	strong   *byte        // the field while status is Pending; nil for a map
	weak     weak.Pointer[byte]
}

// Tracker is safe for concurrent use. Its zero value is not usable.
type Tracker struct {
	mu           sync.Mutex // never held during I/O
	transactions map[*sql.Tx]*transaction
	entries      map[uintptr]*entry // by the address of the field
	sweepSize    int                // the size of entries at which those of collected structs are deleted
	revokedKeys  [2]map[Key]bool    // recent numbers that did not commit, the current generation first
}

// New returns an empty tracker.
func New() *Tracker {
	return &Tracker{transactions: map[*sql.Tx]*transaction{}, entries: map[uintptr]*entry{}, revokedKeys: [2]map[Key]bool{{}, {}}}
}

// Record tracks numbers that were assigned in the transaction of pool.
func (t *Tracker) Record(pool gorm.ConnPool, assignments []Assignment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tx := t.observeLocked(pool)
	entries := make([]*entry, len(assignments))
	for i, assignment := range assignments {
		added := &entry{key: assignment.Key, snapshot: assignment.Snapshot, status: Pending, tx: tx}
		entries[i] = added
		if !assignment.Cell.IsValid() {
			continue
		}
		added.strong = (*byte)(assignment.Cell.Addr().UnsafePointer())
		if previous := t.findEntryLocked(assignment.Cell); previous != nil {
			added.weak = previous.weak
		}
		t.entries[assignment.Cell.UnsafeAddr()] = added
	}
	if tx == nil {
		t.revokeLocked(entries, InDoubt)
		return
	}
	tx.entries = append(tx.entries, entries...)
}

// Lookup returns the status of the number in cell for a statement on pool, and its Assignment.Snapshot.
func (t *Tracker) Lookup(pool gorm.ConnPool, cell reflect.Value, number string) (Status, Snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.findEntryLocked(cell)
	if found == nil || found.key.Number != number {
		return Untracked, Snapshot{}
	}
	// A cancelled context rolls a transaction back asynchronously, so a retry can come first.
	if found.status == Pending && found.tx != t.transactions[findTx(pool)] {
		return InDoubt, found.snapshot
	}
	return found.status, found.snapshot
}

// IsTracked reports whether idgen has written a number into cell that is not known to be committed.
func (t *Tracker) IsTracked(cell reflect.Value) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.findEntryLocked(cell) != nil
}

// Refresh replaces the snapshot of a struct that its own transaction has loaded again.
func (t *Tracker) Refresh(cell reflect.Value, snapshot Snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found := t.findEntryLocked(cell); found != nil {
		found.snapshot = snapshot
	}
}

// Forget stops the tracking of a field whose number is being replaced.
func (t *Tracker) Forget(cell reflect.Value) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.findEntryLocked(cell)
	if found == nil || found.status == Pending {
		return
	}
	delete(t.revokedKeys[0], found.key) // the retry has reused the struct, not a copy
	delete(t.revokedKeys[1], found.key)
	found.status = Untracked // the entry stays for its weak pointer, which is slow to make again
}

// Reinstate undoes Forget after a failed retry, which has left the value number in cell.
func (t *Tracker) Reinstate(cell reflect.Value, number string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found := t.findEntryLocked(cell); found != nil && found.status == Untracked {
		found.status, found.key.Number = RolledBack, number
	}
}

// IsEmpty reports whether no field is tracked.
func (t *Tracker) IsEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.entries) == 0
}

// WasRevoked reports whether a recent transaction of this process took key and did not commit.
func (t *Tracker) WasRevoked(key Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.revokedKeys[0][key] || t.revokedKeys[1][key]
}

func (t *Tracker) findEntryLocked(cell reflect.Value) *entry {
	if !cell.CanAddr() {
		return nil
	}
	found := t.entries[cell.UnsafeAddr()]
	if found == nil || found.isCollected() { // the address may belong to a new struct
		return nil
	}
	return found
}

func (e *entry) isCollected() bool { return e.strong == nil && e.weak.Value() == nil }

func (t *Tracker) addRevokedKeyLocked(key Key) {
	if len(t.revokedKeys[0]) >= maxRevokedKeys {
		t.revokedKeys = [2]map[Key]bool{{}, t.revokedKeys[0]}
	}
	t.revokedKeys[0][key] = true
}

func (t *Tracker) sweepLocked() {
	if len(t.entries) < t.sweepSize {
		return
	}
	maps.DeleteFunc(t.entries, func(_ uintptr, e *entry) bool { return e.isCollected() })
	t.sweepSize = 2 * len(t.entries)
}
