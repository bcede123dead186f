package callbacks

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"
	"gorm.io/gorm/utils"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/strategies"
)

// models has the models of one database.
type models struct {
	chain          *Chain
	namer          schema.Namer
	bySchema       sync.Map // *schema.Schema to *model
	routers        sync.Map // *schema.Schema to *routing.Router, which is nil for most
	unusedBySchema sync.Map // unusedID to a *model that only updates have met
}

// modelsOf keeps the models beside GORM's schemas, so that both are freed with the database.
func (ch *Chain) modelsOf(db *gorm.DB) *models {
	return loadOrMake(gormcompat.Cache(db), ch, func() *models { return &models{chain: ch, namer: db.NamingStrategy} })
}

func (ms *models) get(s *schema.Schema) *model {
	return loadOrMake(&ms.bySchema, s, func() *model { return ms.chain.newModel(s, ms.namer, ms.chain.added.use) })
}

// find returns nil for a model that no create or validation has met.
func (ms *models) find(s *schema.Schema) *model {
	cached, _ := ms.bySchema.Load(s)
	m, _ := cached.(*model)
	return m
}

func loadOrMake[K comparable, V any](cache *sync.Map, key K, build func() V) V {
	cached, ok := cache.Load(key)
	if !ok {
		cached, _ = cache.LoadOrStore(key, build())
	}
	value, _ := cached.(V)
	return value
}

// A model is the tagged fields of one schema.
type model struct {
	schema *schema.Schema
	keys   []*field.Field
	err    error
	// plain is the schema for an INSERT that has all keys set.
	plain *schema.Schema
	// hasHooks says that code of the user's may change a key between fill and INSERT.
	hasHooks       bool
	hasAfterAssign bool
	creationTime   *schema.Field // may be nil
	chain          *Chain
	// expectsEmpty says for each scope or shard field that, if it is empty, it stays so until the INSERT.
	expectsEmpty map[*schema.Field]*atomic.Bool
	tableStates  sync.Map // catalog.ID to *field.TableState
}

// bindModel returns a model whose tags are checked only one by one.
func (ch *Chain) bindModel(s *schema.Schema, addedTo func(reflect.Type) map[string]string) *model {
	m := &model{schema: s, chain: ch, creationTime: field.FindCreationTime(s)}
	m.hasHooks = s.BeforeSave || s.BeforeCreate || len(s.Relationships.BelongsTo) > 0
	m.hasAfterAssign = reflect.PointerTo(s.ModelType).Implements(reflect.TypeFor[afterAssigner]())
	// An automatic join table inherits the tags of the keys that it refers to.
	if s.ModelType.Name() == "" && s.Name != "" {
		return m
	}
	m.walk(s.ModelType, nil, walker{ch.bind, addedTo, map[string]string{}})
	return m
}

func (ch *Chain) newModel(s *schema.Schema, namer schema.Namer, addedTo func(reflect.Type) map[string]string) *model {
	m := ch.bindModel(s, addedTo)
	m.expectsEmpty = map[*schema.Field]*atomic.Bool{}
	for _, key := range m.keys {
		// Until a create shows otherwise. Empty text is often no valid value of its column.
		for _, input := range key.ListRowInputs() {
			m.expectsEmpty[input] = new(atomic.Bool)
			m.expectsEmpty[input].Store(!m.hasHooks && (input.GORMDataType == schema.Int || input.GORMDataType == schema.Uint))
		}
		for _, other := range m.keys {
			if slices.Contains(key.Inputs(), other.Schema) && (other.Phase != field.BeforeBegin || other.IsManual) {
				m.reject(key.Name, fmt.Errorf("it depends on %s, which itself depends on a field or is assigned later (name a plain field)", other.Schema.Name))
			}
		}
		if key.Repeats() || key.IsManual {
			m.err = errors.Join(m.err, wrapError(key.Name, field.CheckRepeats(key, catalog.DeclaredIndexes(s, namer))))
		}
	}
	for _, key := range m.keys {
		if m.err != nil {
			break
		}
		if err := key.ClaimDefaultPrefix(); err != nil {
			m.reject(key.Name, err)
		}
	}
	if len(m.keys) > 0 {
		m.plain = withPlainKeys(s, m.keys)
	}
	return m
}

// A walker is what walk carries into embedded structs.
type walker struct {
	bind    Binder
	addedTo func(reflect.Type) map[string]string
	added   map[string]string // the added tags met so far, by their path from the model
}

// walk binds the tagged fields of a struct that the model embeds at path.
func (m *model) walk(t reflect.Type, path []string, w walker) {
	for name, tag := range w.addedTo(t) {
		if full := strings.Join(append(slices.Clip(path), name), "."); w.added[full] == "" {
			w.added[full] = tag
		}
	}
	for declared := range t.Fields() {
		path := append(slices.Clip(path), declared.Name)
		name := strings.TrimPrefix(m.schema.Name+"."+strings.Join(path, "."), ".")
		fields := slices.DeleteFunc(slices.Clone(m.schema.Fields), func(f *schema.Field) bool { return !within(f, path) })
		embeds := len(fields) > 0 && len(fields[0].BindNames) > len(path)

		tag, tagged := tagOf(declared.Tag)
		if !tagged {
			tag, tagged = w.added[strings.Join(path, ".")]
		}
		if strings.TrimSpace(tag) == "-" {
			continue
		}
		if embeds && tagged {
			fields = slices.DeleteFunc(fields, func(f *schema.Field) bool { return !f.PrimaryKey })
		}
		switch {
		case !tagged:
		case embeds && len(fields) != 1:
			m.reject(name, errors.New("a tag on an embedded struct is for its one primary key (tag the field itself)"))
		case len(fields) == 0 || fields[0].DBName == "" || !fields[0].Creatable:
			m.reject(name, errors.New("GORM never inserts this field (remove the tag, or make it a column that can be created, with it and each struct around it exported)"))
		default:
			m.add(fields[0], name, tag, w.bind)
		}
		inner := declared.Type
		for inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		passedOver := len(fields) == 0 && inner.Kind() == reflect.Struct && looksEmbedded(declared)
		if embeds || passedOver && len(path) < maxEmbedding {
			m.walk(inner, path, w)
		}
	}
}

// maxEmbedding ends the walk through a struct that embeds a pointer to itself.
const maxEmbedding = 8

// looksEmbedded reports whether a reader would expect the fields of a struct to be columns. They are
// not if its type is unexported, and a tag there must not be ignored without an error.
func looksEmbedded(declared reflect.StructField) bool {
	settings := schema.ParseTagSetting(declared.Tag.Get("gorm"), ";")
	return settings["-"] == "" && (declared.Anonymous || settings["EMBEDDED"] != "")
}

func (m *model) add(f *schema.Field, name, tag string, bind Binder) {
	shadowed := m.schema.FieldsByDBName[f.DBName] != f
	if shadowed || m.copiesForeignKey(f) || slices.ContainsFunc(m.keys, func(k *field.Field) bool { return k.Schema == f }) {
		return
	}
	key, err := bind(f, tag)
	if err != nil {
		m.reject(name, err)
		return
	}
	key.Schema, key.Name = f, name
	m.keys = append(m.keys, key)
}

// copiesForeignKey reports whether field is the key of another model that is embedded as plain
// columns, such as the author in a post.
func (m *model) copiesForeignKey(field *schema.Field) bool {
	if len(field.BindNames) == 1 || field.Name != "ID" && !utils.CheckTruth(field.TagSettings["PRIMARYKEY"], field.TagSettings["PRIMARY_KEY"]) {
		return false
	}
	prefixed := field.TagSettings["EMBEDDEDPREFIX"] != ""
	outside := func(f *schema.Field) bool { return !within(f, field.BindNames[:len(field.BindNames)-1]) }
	return !field.PrimaryKey || prefixed && slices.ContainsFunc(m.schema.Fields, func(f *schema.Field) bool {
		return outside(f) && (f.PrimaryKey || f.DBName == "id")
	})
}

func (m *model) reject(name string, err error) {
	m.err = errors.Join(m.err, wrapError(name, strategies.TagError{Err: err}))
}

func within(f *schema.Field, path []string) bool {
	return len(f.BindNames) >= len(path) && slices.Equal(f.BindNames[:len(path)], path)
}
