package registry

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// column is one column of kubectl get.
type column[T object] struct {
	name string
	cell func(T) string
	// wide columns show only with -o wide.
	wide bool
}

func age(t metav1.Time) string { return metatable.ConvertToHumanReadableDateType(t) }

// table is a rest.TableConvertor.
type table[T object] []column[T]

func (k *kind[T]) table() table[T] {
	if k.noNameAndAge {
		return k.columns
	}
	t := append(table[T]{{name: "Name", cell: T.GetName}}, k.columns...)
	end := len(t)
	for t[end-1].wide {
		end--
	}
	return slices.Insert(t, end, column[T]{name: "Age", cell: func(obj T) string { return age(obj.GetCreationTimestamp()) }})
}

func (t table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out := &metav1.Table{}
	if opts, ok := options.(*metav1.TableOptions); !ok || opts == nil || !opts.NoHeaders {
		out.ColumnDefinitions = t.definitions()
	}
	if single, ok := obj.(T); ok {
		out.ResourceVersion = single.GetResourceVersion()
		out.Rows = []metav1.TableRow{t.row(single)}
		return out, nil
	}
	list, err := meta.ListAccessor(obj)
	if err != nil {
		return nil, fmt.Errorf("print %T as a table: %w", obj, err)
	}
	out.ResourceVersion = list.GetResourceVersion()
	out.Continue = list.GetContinue()
	out.RemainingItemCount = list.GetRemainingItemCount()
	err = meta.EachListItem(obj, func(item runtime.Object) error {
		out.Rows = append(out.Rows, t.row(item.(T)))
		return nil
	})
	return out, err
}

func (t table[T]) definitions() []metav1.TableColumnDefinition {
	definitions := make([]metav1.TableColumnDefinition, len(t))
	for i, c := range t {
		definitions[i] = metav1.TableColumnDefinition{Name: c.name, Type: "string"}
		if c.name == "Name" {
			definitions[i].Format = "name"
		}
		if c.wide {
			definitions[i].Priority = 1
		}
	}
	return definitions
}

func (t table[T]) row(obj T) metav1.TableRow {
	row := metav1.TableRow{Object: runtime.RawExtension{Object: obj}}
	for _, c := range t {
		row.Cells = append(row.Cells, c.cell(obj))
	}
	return row
}
