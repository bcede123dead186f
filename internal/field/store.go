package field

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

// Store is the counters of one strategy, mode and prefix, and the tables that hold their keys.
type Store struct {
	Sequence *allocator.Sequence

	strategy strategies.Strategy
	source   strategies.Source
	backend  *gormbackend.Backend
	prefix   string
	timeout  time.Duration
	scanner  *maxkey.Scanner

	mu        sync.Mutex
	tableSets map[counterPattern]*maxkey.TableSet
	// unprefixed has the first gapless field of each pattern whose tag has no prefix.
	unprefixed map[counterPattern]*Field
}

// A counterPattern is equal for two fields of a store if they can use the same counter.
type counterPattern struct {
	period          format.DateParts
	isFiscal        bool
	scopeFieldCount int
	hasSchemaScope  bool
}

// NewStore returns the store of the sequence with a name. source is that of its prefix.
func NewStore(name, prefix string, strategy strategies.Strategy, source strategies.Source, runtime *allocator.Runtime, scanner *maxkey.Scanner) *Store {
	s := &Store{
		strategy: strategy, source: source, backend: gormbackend.Get(source), prefix: prefix, timeout: runtime.Timeout, scanner: scanner,
		tableSets: map[counterPattern]*maxkey.TableSet{}, unprefixed: map[counterPattern]*Field{},
	}
	s.Sequence = runtime.NewSequence(name, source, s.getTableSet(counterPattern{}).NewTracker(maxkey.Key{}))
	return s
}

func (s *Store) getTableSet(pattern counterPattern) *maxkey.TableSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tableSets[pattern] == nil {
		s.tableSets[pattern] = s.newTableSet(pattern)
	}
	return s.tableSets[pattern]
}

func (s *Store) newTableSet(pattern counterPattern) *maxkey.TableSet {
	set, namePattern := s.scanner.NewTableSet(), format.EscapeLike(s.prefix)
	finder, canFind := s.backend.Aliases.(gormbackend.CounterFinder)
	if !canFind || s.usesBaseCounter(pattern) { // whose store asks for a scan only if the counter is missing
		return set
	}
	if pattern != (counterPattern{}) {
		namePattern += ",%"
	}
	set.HasCounter = func(ctx context.Context, db *gorm.DB, newNames []string) (bool, error) {
		return finder.HasCounter(ctx, db, namePattern, newNames)
	}
	return set
}

// usesBaseCounter reports whether the fields of a pattern take their keys from Sequence.Base.
func (s *Store) usesBaseCounter(pattern counterPattern) bool {
	return pattern == counterPattern{} && s.backend.Transactional == nil
}

// getCounter returns the counter with a stored name, whose rows key identifies in tables.
func (s *Store) getCounter(name string, tables *maxkey.TableSet, key maxkey.Key) (*allocator.Counter, error) {
	if name == s.prefix {
		return s.Sequence.Base, nil
	}
	return s.Sequence.GetCounter(name, func() (strategies.Source, allocator.Scanner, error) {
		source, err := s.strategy.Open(strategies.Spec{Prefix: name})
		return source, tables.NewTracker(key), err
	})
}

func getTracker(counter *allocator.Counter) *maxkey.Tracker {
	tracker, _ := counter.Scanner.(*maxkey.Tracker) // a Store gives every counter one
	return tracker
}

// ClaimDefaultPrefix refuses a second column on the same gapless counters, since each would have gaps.
func (f *Field) ClaimDefaultPrefix() error {
	if !f.IsGapless() || f.Counter.options.HasPrefix {
		return nil
	}
	s, pattern := f.Counter.store, f.Counter.getPattern()
	s.mu.Lock()
	defer s.mu.Unlock()
	owner := cmp.Or(s.unprefixed[pattern], f)
	s.unprefixed[pattern] = owner
	model, ownerModel := f.Schema.Schema, owner.Schema.Schema
	isSameField := ownerModel.ModelType == model.ModelType && owner.Name == f.Name
	isSameColumn := model.Table != "" && ownerModel.Table == model.Table && owner.Schema.DBName == f.Schema.DBName
	if isSameField || isSameColumn {
		return nil
	}
	return fmt.Errorf("it has no prefix, so it would share its numbers with %s (give it a prefix of its own, or write prefix=default to share them)", owner.Name)
}
