package field

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/strategies"
)

const maxCachedAliases = 1 << 14

// aliasCache maps the counter name of a spelling to that of its owner. See package scopealias.
type aliasCache struct {
	mu     sync.Mutex
	owners map[aliasKey]string
}

type aliasKey struct {
	pool        *sql.DB // each database elects for its own gapless counters
	tableID     string  // and so can each schema
	counterName string
}

// load returns "" for a spelling that is not cached.
func (c *aliasCache) load(key aliasKey) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.owners[key]
}

func (c *aliasCache) store(key aliasKey, owner string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owners == nil || len(c.owners) >= maxCachedAliases {
		c.owners = map[aliasKey]string{}
	}
	c.owners[key] = owner
}

// A scopeClass is the series of a statement whose scopes are equal.
type scopeClass struct {
	gormbackend.ScopeClass
	counterKey backend.CounterKey
	members    []*series
}

func (c *scopeClass) addCandidate(spelling string) {
	c.counterKey.Scope = spelling
	if encoded := c.counterKey.EncodeScope(); !slices.Contains(c.Candidates, encoded) {
		c.Candidates = append(c.Candidates, encoded)
	}
}

// groupByCounter is group with one series for all equal spellings of a scope. It also returns the
// lookup for a later call of group.
func (c *Counter) groupByCounter(target *Target, rows []Row) ([]*series, aliasLookup, error) {
	collation := target.findCollation(c.field)
	if collation == nil {
		all, err := c.group(rows, nil)
		return all, nil, err
	}
	owners := map[string]string{}
	findAlias := func(name string) string { return cmp.Or(owners[name], name) }
	all, err := c.group(rows, findAlias)
	if err != nil {
		return nil, nil, err
	}
	if err := c.resolveAliases(target, collation, all, owners); err != nil {
		return nil, nil, fmt.Errorf("finding the counter of %s, whose collation %s treats some spellings as equal: %w", c.options.Scope, collation.Name, err)
	}
	all, err = c.group(rows, findAlias)
	return all, findAlias, err
}

// resolveAliases maps the name of each series to that of the counter to use, in owners.
func (c *Counter) resolveAliases(target *Target, collation *catalog.Collation, all []*series, owners map[string]string) error {
	table := target.GetTable()
	pool, tableID := table.FindPool(), target.State.resolution.TableID
	unresolved := slices.DeleteFunc(all, func(one *series) bool {
		owners[one.name] = c.aliases.load(aliasKey{pool, tableID, one.name})
		return owners[one.name] != ""
	})
	if len(unresolved) == 0 {
		return nil
	}
	classes, err := c.groupByClass(unresolved, collation)
	if err != nil {
		return err
	}
	if err := c.findOwners(target, classes, collation); err != nil {
		return err
	}
	for _, class := range classes {
		for _, member := range class.members {
			owners[member.name] = class.NamePrefix + class.Owner
			if !table.Embedded() && !class.IsProvisional { // where a rollback can take the election back
				c.aliases.store(aliasKey{pool, tableID, member.name}, owners[member.name])
			}
		}
	}
	return nil
}

func (c *Counter) groupByClass(all []*series, collation *catalog.Collation) ([]*scopeClass, error) {
	spellings := make([]string, len(all))
	for i, one := range all {
		spellings[i] = one.Scope
	}
	sortKeys, err := collation.ComputeSortKeys(spellings)
	if err != nil {
		return nil, err
	}
	byID := map[string]*scopeClass{}
	for i, one := range all {
		key := c.newCounterKey(one.Key)
		id := fmt.Sprintf("%.16x", sha256.Sum256([]byte(key.FormatStem()+sortKeys[i]))) // a stored format
		if byID[id] == nil {
			byID[id] = &scopeClass{ScopeClass: gormbackend.ScopeClass{ID: id, NamePrefix: key.FormatStem()}, counterKey: key}
		}
		byID[id].members = append(byID[id].members, one)
		byID[id].addCandidate(one.Scope)
	}
	return slices.Collect(maps.Values(byID)), nil
}

func (c *Counter) findOwners(target *Target, classes []*scopeClass, collation *catalog.Collation) error {
	store := c.store.backend.Aliases
	if store == nil {
		return c.requireSingleSpelling(target, classes)
	}
	if err := c.callAliasStore(target.DB, classes, store.FindOwners); err != nil {
		return err
	}
	classes = slices.DeleteFunc(slices.Clone(classes), func(class *scopeClass) bool { return class.HasOwner })
	if len(classes) == 0 {
		return nil
	}
	if err := c.addStoredSpellings(target, classes); err != nil {
		return err
	}
	if err := addVariants(classes, collation); err != nil {
		return err
	}
	return c.callAliasStore(target.DB, classes, store.ElectOwners)
}

func (c *Counter) callAliasStore(db *gorm.DB, classes []*scopeClass, call func(context.Context, *gorm.DB, []*gormbackend.ScopeClass) error) error {
	ctx := db.Statement.Context
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.store.timeout)
		defer cancel()
	}
	list := make([]*gormbackend.ScopeClass, len(classes))
	for i, class := range classes {
		list[i] = &class.ScopeClass
	}
	if err := call(ctx, db, list); err != nil {
		return fmt.Errorf("%w: %w", strategies.ErrUnavailable, err)
	}
	return nil
}

// addStoredSpellings makes candidates of the spellings in the tables, which may have a counter from
// a release that did not elect.
func (c *Counter) addStoredSpellings(target *Target, classes []*scopeClass) error {
	firsts := make([]*series, len(classes))
	for i, class := range classes {
		firsts[i] = class.members[0]
	}
	spellings, err := c.findSpellings(target, firsts)
	for i, class := range classes {
		for _, spelling := range spellings[firsts[i].Key] {
			class.addCandidate(spelling)
		}
	}
	return err
}

func (c *Counter) findSpellings(target *Target, all []*series) (map[maxkey.Key][]string, error) {
	if c.field.IsGapless() || c.DependsOnSession(target) {
		return c.readSpellings(target, listKeys(all))
	}
	for _, one := range all {
		if err := c.openCounter(one); err != nil {
			return nil, err
		}
	}
	err := c.checkTables(target, all)
	spellings := map[maxkey.Key][]string{}
	for _, one := range all {
		spellings[one.Key] = getTracker(one.counter).ListSpellings()
	}
	return spellings, err
}

// readSpellings reads only the statement's database, on its connection where the rows depend on that.
func (c *Counter) readSpellings(target *Target, keys []maxkey.Key) (map[maxkey.Key][]string, error) {
	table := target.GetTable()
	tables, err := maxkey.ListOwnTables(table, c.column, true)
	if err != nil {
		return nil, err
	}
	var result maxkey.Result
	read := func(conn catalog.Conn) (err error) {
		result, err = tables.WithConn(conn).FindMaxKeys(keys, maxkey.Full)
		return err
	}
	// On MySQL a read would fix the transaction's snapshot before the counters are locked.
	if table.SQL.LookupForShare == "" || maxkey.RunOnOwnConnection(target.DB.Statement.Context, table.FindPool(), target.DB.Dialector, read) != nil {
		err = read(table.Unwrapped())
	}
	return result.Spellings, err
}

// addVariants adds the candidates that no table shows, as when a uuid column stores lower case.
func addVariants(classes []*scopeClass, collation *catalog.Collation) error {
	const variantCount = 4
	var spellings []string
	for _, class := range classes {
		spelling := class.members[0].Scope
		spellings = append(spellings, spelling, strings.ToLower(spelling), strings.ToUpper(spelling), strings.TrimSpace(spelling))
	}
	sortKeys, err := collation.ComputeSortKeys(spellings)
	if err != nil {
		return err
	}
	for i, spelling := range spellings {
		if class := i / variantCount; sortKeys[i] == sortKeys[class*variantCount] {
			classes[class].addCandidate(spelling)
		}
	}
	return nil
}

// requireSingleSpelling is for a user's own strategy, whose store cannot hold an election.
func (c *Counter) requireSingleSpelling(target *Target, classes []*scopeClass) error {
	if err := c.addStoredSpellings(target, classes); err != nil {
		return err
	}
	for _, class := range classes {
		if len(class.Candidates) > 1 {
			return fmt.Errorf("%w: the scope is spelled %s, and this strategy cannot share a counter among spellings (use one)", gorm.ErrInvalidData, strings.Join(class.Candidates, " and "))
		}
		class.Owner = class.Candidates[0]
	}
	return nil
}

// findCachedAliases returns the lookup that needs no request, or nil if only identical scopes are equal.
func (c *Counter) findCachedAliases(target *Target) aliasLookup {
	if target.findCollation(c.field) == nil {
		return nil
	}
	pool := target.GetTable().FindPool()
	tableID := target.State.resolution.TableID
	return func(name string) string { return cmp.Or(c.aliases.load(aliasKey{pool, tableID, name}), name) }
}
