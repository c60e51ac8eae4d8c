pkginclude_HEADERS += include/shardweave/settings.h
libcore_la_SOURCES += \
	settings/config.h \
	settings/policy_names.c settings/policy_names.h \
	settings/setting_table.c settings/setting_table.h \
	settings/settings.c settings/settings.h
