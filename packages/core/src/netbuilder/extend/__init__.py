"""The interfaces of core for plugins, one module for each subject. Plugins import no other internal module."""
