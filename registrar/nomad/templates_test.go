package nomad

import (
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/assert"
)

func TestWhatATemplateReads(t *testing.T) {
	differs := reads{differsAfterRestart: true}
	for text, want := range map[string]reads{
		`port {{ env "NOMAD_PORT_http" }} on {{ env "NOMAD_IP_http" }}, no secret or timestamp`: {},
		`{{/* secret "old" */}}{{ key "secret" }}`:                                              {},

		`{{ env "attr.unique.network.ip-address" }}`:                             differs,
		`{{ "attr.unique.network.ip-address" | env }}`:                           differs,
		`{{ with secret "database/creds/app" }}{{ .Data.password }}{{ end }}`:    differs,
		`{{ if true }}{{ else }}{{ (secret "kv/app").Data.password }}{{ end }}`:  differs,
		`{{ define "header" }}{{ timestamp }}{{ end }}{{ template "header" }}`:   differs,
		`{{ range service "web" }}{{ .Address }}{{ end }}`:                       {services: []string{"web"}},
		`{{ range connect "v2.db@dc2~_agent|any" }}{{ .Address }}{{ end }}`:      {services: []string{"db"}},
		`{{ range services }}{{ range service .Name }}{{ . }}{{ end }}{{ end }}`: {services: []string{AnyService}},
	} {
		assert.Equal(t, want, readsOf(&api.Task{Templates: []*api.Template{{EmbeddedTmpl: &text}}}), text)
	}
}

func TestWhichTemplatesCount(t *testing.T) {
	for name, test := range map[string]struct {
		template api.Template
		vault    *api.Vault
		restarts bool
	}{
		"one that only signals":       {api.Template{EmbeddedTmpl: new("{{ timestamp }}"), ChangeMode: new("signal")}, nil, false},
		"one with other delimiters":   {api.Template{EmbeddedTmpl: new("[[ timestamp ]]"), LeftDelim: new("[["), RightDelim: new("]]")}, nil, true},
		"one in a file":               {api.Template{SourcePath: new("local/app.tpl")}, nil, false},
		"one in a file, with a vault": {api.Template{SourcePath: new("local/app.tpl")}, &api.Vault{}, true},
	} {
		task := &api.Task{Templates: []*api.Template{&test.template}, Vault: test.vault}
		assert.Equal(t, test.restarts, readsOf(task).differsAfterRestart, name)
	}
}
