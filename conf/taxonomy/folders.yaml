name: folders
